#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

/// Rewrites a JSON array as JSON Lines, a block at a time. An item keeps the line that it starts on where it can, so
/// that messages name the file's own lines; in an array on one line, they number the items.
class JsonArrayLines {
 public:
  explicit JsonArrayLines(std::string file) : file_(std::move(file)) {}

  /// Refuses an array that does not end, or that is not all of the file. The items' own faults are left to their
  /// parser.
  void append(std::string_view block, bool is_last, std::string& lines);

 private:
  void take_between_items(char letter, std::string& lines);

  std::string file_;
  int64_t depth_ = 0, line_ = 1, lines_written_ = 1;
  bool is_text_ = false, is_escaped_ = false, is_in_item_ = false, has_ended_ = false;
};

}  // namespace weft
