#include "tokenizer/template/characters.hpp"

#include <unicode/ucasemap.h>
#include <unicode/uchar.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace weft::jinja {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// kCapitalized gives the title case of one character.
std::string mapped_by_icu(Run& run, std::string_view text, Case wanted) {
  std::string result(text);
  run.spend(1 + text.size());
  if (std::ranges::all_of(text, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; })) {
    const bool raises = wanted == Case::kUpper || wanted == Case::kCapitalized;
    for (char& byte : result) {
      if (raises ? byte >= 'a' && byte <= 'z' : byte >= 'A' && byte <= 'Z') byte = static_cast<char>(byte ^ 0x20);
    }
    return result;
  }
  constexpr size_t kStepsToOpen = 64, kMostGrowth = 3;
  run.spend(kStepsToOpen);
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCaseMapPointer map(
      ucasemap_open("", U_TITLECASE_WHOLE_STRING | U_TITLECASE_NO_BREAK_ADJUSTMENT, &status));
  result.resize(kMostGrowth * text.size());
  const auto by = [&](auto function) {
    return function(map.getAlias(), result.data(), static_cast<int32_t>(result.size()), text.data(),
                    static_cast<int32_t>(text.size()), &status);
  };
  const int32_t size = wanted == Case::kLower    ? by(ucasemap_utf8ToLower)
                       : wanted == Case::kUpper  ? by(ucasemap_utf8ToUpper)
                       : wanted == Case::kFolded ? by(ucasemap_utf8FoldCase)
                                                 : by(ucasemap_utf8ToTitle);
  if (U_FAILURE(status)) fail("ICU cannot change the case of a text: {}", u_errorName(status));
  result.resize(size);
  return result;
}

std::string capitalized(Run& run, std::string_view word) {
  if (word.empty()) return {};
  const std::string_view first = word.substr(0, next_character(word, 0));
  // The whole word is lowered, because a sigma's form depends on what precedes it.
  const std::string lowered = mapped_by_icu(run, word, Case::kLower);
  const size_t skipped = std::min(lowered.size(), mapped_by_icu(run, first, Case::kLower).size());
  return mapped_by_icu(run, first, Case::kCapitalized) + lowered.substr(skipped);
}

}  // namespace

size_t next_character(std::string_view text, size_t at) {
  do ++at;
  while (at < text.size() && continues_character(text[at]));
  return at;
}

size_t previous_character(std::string_view text, size_t at) {
  do --at;
  while (at > 0 && continues_character(text[at]));
  return at;
}

int32_t read_character(std::string_view text, size_t& at) {
  const size_t first = std::exchange(at, next_character(text, at));
  int32_t code = static_cast<unsigned char>(text[first]);
  if (code < 0x80) return code;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[first]), static_cast<utf8proc_ssize_t>(at - first), &code);
  return code < 0 ? 0xFFFD : code;
}

void append_character(std::string& text, int64_t code) {
  if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
    fault("{:#x} is not a Unicode character; write the character itself", code);
  }
  std::array<uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data()));
}

size_t count_characters(std::string_view text) {
  return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), continues_character);
}

size_t offset_of_character(Run& run, std::string_view text, int64_t index) {
  const size_t start = index < 0 ? text.size() : 0;
  size_t at = start;
  for (; index > 0 && at < text.size(); --index) at = next_character(text, at);
  for (; index < 0 && at > 0; ++index) at = previous_character(text, at);
  run.spend((std::max(at, start) - std::min(at, start)) / 4);
  return at;
}

bool is_space(int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return u_isUWhiteSpace(code) != 0;
}

bool is_printable(int32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7F;
  return (U_GET_GC_MASK(code) & (U_GC_C_MASK | U_GC_Z_MASK)) == 0;
}

bool is_line_break(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

std::string_view without_leading_space(std::string_view text) {
  for (size_t at = 0; !text.empty() && is_space(read_character(text, at)); at = 0) text.remove_prefix(at);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const size_t last = previous_character(text, text.size());
    if (size_t at = last; !is_space(read_character(text, at))) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string in_case(Run& run, std::string_view text, Case wanted) {
  if (wanted == Case::kCapitalized) return capitalized(run, text);
  if (wanted != Case::kTitle) return mapped_by_icu(run, text, wanted);
  run.spend(text.size());
  std::string result;
  size_t word = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t first = at;
    if (u_hasBinaryProperty(read_character(text, at), UCHAR_CASED) != 0) continue;
    result.append(capitalized(run, text.substr(word, first - word))).append(text.substr(first, at - first));
    word = at;
  }
  return result + capitalized(run, text.substr(word));
}

size_t find_first(Run& run, std::string_view text, std::string_view sought, size_t from) {
  if (from > text.size() || sought.size() > text.size() - from) return kNowhere;
  if (sought.empty()) return from;
  // Unlike string_view::find, this takes linear time.
  const auto* found = static_cast<const char*>(memmem(&text[from], text.size() - from, sought.data(), sought.size()));
  const size_t at = found == nullptr ? kNowhere : found - text.data();
  run.spend_on_bytes(std::min(at, text.size()) - from + sought.size());
  return at;
}

size_t find_last(Run& run, std::string_view text, std::string_view sought) {
  if (sought.empty()) return text.size();
  for (size_t end = text.size(); end >= sought.size(); --end) {
    const size_t at = end - sought.size();
    run.spend_on_bytes(text[at] == sought.front() ? sought.size() : 0);
    if (text[at] == sought.front() && text.substr(at).starts_with(sought)) return at;
  }
  return kNowhere;
}

void append_repeated(Run& run, std::string& text, std::string_view piece, int64_t times) {
  if (times <= 0 || piece.empty()) return;
  check_string_size(times);
  check_string_size(text.size() + piece.size() * times);
  run.spend_on_bytes(piece.size() * times);
  const size_t first = text.size(), end = first + piece.size() * times;
  text.reserve(end);
  text += piece;
  while (text.size() < end) text.append(text, first, end - text.size());
}

std::string escape_of(int32_t code) {
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

}  // namespace weft::jinja
