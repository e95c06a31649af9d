// Jinja, as far as chat templates use it, with the settings that Transformers gives it.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace weft {

/// Bytes of a text.
struct Stretch {
  size_t first = 0, end = 0;
  [[nodiscard]] bool empty() const { return first >= end; }
  bool operator==(const Stretch&) const = default;
};

struct RenderedTemplate {
  std::string text;
  /// What each {% generation %} block wrote, in order.
  std::vector<Stretch> generated;
  /// For each item of the variable `messages`: what was written while it was the item of the outermost loop over any of
  /// them. If several loops wrote something, that of the last. Empty if none did, or only into a variable.
  std::vector<Stretch> by_message;
};

/// Threads may share one. It reads no file and no clock.
class Template {
 public:
  /// Refuses what it does not know, with `place` and the line.
  Template(std::string source, std::string place);

  /// `variables` is an object. strftime_now gives the start of the day `today`. Refuses, with the place and the line,
  /// where Jinja would raise and past its limits.
  [[nodiscard]] RenderedTemplate render(const Json& variables, std::chrono::year_month_day today) const;

  [[nodiscard]] const std::string& source() const;
  /// Whether it has a {% generation %} block.
  [[nodiscard]] bool marks_generation() const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace weft
