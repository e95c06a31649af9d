// Helpers for messages that people read.
#pragma once

#include <fmt/ranges.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/lists.hpp"

namespace weft {

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

/// "a", "a or b", "a, b or c".
template <class Range>
std::string alternatives(const Range& items) {
  std::vector<std::string> words = transformed(items, [](const auto& item) { return fmt::format("{}", item); });
  if (words.size() < 2) return join(words, "");
  const std::string last = words.back();
  words.pop_back();
  return join(words, ", ") + " or " + last;
}

/// The pieces between any of the `separators`, empty ones too.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// The candidate that takes the fewest edits to reach from `name`.
std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates);

/// A user's text, cut short and with control characters made visible, to quote in a message.
std::string excerpt(std::string_view text);

/// "1 rank", "2,048 ranks".
std::string counted(int64_t count, std::string_view noun);
std::string with_commas(int64_t count);
std::string format_bytes(int64_t bytes);
std::string format_duration(double seconds);

std::vector<int64_t> divisors_of(int64_t value);

}  // namespace weft
