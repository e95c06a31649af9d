// Enums that users spell. Each has a words_of, which lists its words in the order of its values.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace weft {

template <class Enum>
concept Spelled = std::is_enum_v<Enum> && requires(Enum value) { words_of(value); };

template <Spelled Enum>
std::string to_string(Enum value) {
  return words_of(value).at(static_cast<size_t>(value));
}

using Words = std::vector<std::string>;

template <Spelled Enum>
std::optional<Enum> spelled(const std::string& word) {
  const Words words = words_of(Enum{});
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional(static_cast<Enum>(found - words.begin()));
}

}  // namespace weft
