#pragma once

#include <functional>
#include <memory>
#include <string>

namespace weft {

/// A regular expression as tokenizer.json writes it, for valid UTF-8. Threads may share one.
class Pattern {
 public:
  /// Refuses a malformed one; the caller adds the place.
  explicit Pattern(const std::string& expression);
  static Pattern literal(const std::string& text);
  /// The expression that matches just this text.
  static std::string escaped(const std::string& text);

  /// Calls visit(first, end) for each match that is not empty, in order.
  void for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& visit) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace weft
