// Python's view of UTF-8 text: code points, white space and case.
#pragma once

#include <string>
#include <string_view>

#include "tokenizer/template/run.hpp"

namespace weft::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

/// Where the character at `at` ends, and where the one before `at` starts. Any bytes are safe.
size_t next_character(std::string_view text, size_t at);
size_t previous_character(std::string_view text, size_t at);
/// Moves `at` past the character.
int32_t read_character(std::string_view text, size_t& at);
void append_character(std::string& text, int64_t code);
size_t count_characters(std::string_view text);
/// The offset of a bound of a slice: from the end if it is negative, and within the text.
size_t offset_of_character(Run& run, std::string_view text, int64_t index);

bool is_space(int32_t code);
bool is_printable(int32_t code);
bool is_line_break(int32_t code);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

enum class Case : uint8_t { kLower, kUpper, kFolded, kCapitalized, kTitle };
std::string in_case(Run& run, std::string_view text, Case wanted);

size_t find_first(Run& run, std::string_view text, std::string_view sought, size_t from = 0);
size_t find_last(Run& run, std::string_view text, std::string_view sought);

/// Appends, within the limits on work and on a string's size.
inline void append(Run& run, std::string& text, std::string_view more) {
  check_string_size(text.size() + more.size());
  run.spend_on_bytes(more.size());
  text += more;
}
void append_repeated(Run& run, std::string& text, std::string_view piece, int64_t times);
/// As Python's \x, \u or \U escape.
std::string escape_of(int32_t code);

}  // namespace weft::jinja
