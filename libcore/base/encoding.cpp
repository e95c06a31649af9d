#include "base/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"

namespace weft {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

size_t announced_length(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

/// The length of the character that `bytes` starts with, or 0 if it starts with none.
size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const size_t length = announced_length(lead);
  if (length <= 1) return length;
  if (bytes.size() < length || !std::ranges::all_of(bytes.substr(1, length - 1), is_continuation)) return 0;
  const auto second = static_cast<unsigned char>(bytes[1]);
  const bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
  const bool outside_unicode = (lead == 0xED && second > 0x9F) || (lead == 0xF4 && second > 0x8F);
  return overlong || outside_unicode ? 0 : length;
}

/// Whether it starts with one of U+F780 to U+F7FF.
bool stands_for_a_byte(std::string_view text) {
  return (text.starts_with("\xEF\x9E") || text.starts_with("\xEF\x9F")) && character_length(text) == 3;
}

const char* wide_encoding(std::string_view raw) {
  if (raw.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (raw.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (raw.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (raw.starts_with("\xFE\xFF")) return "UTF-16BE";
  return nullptr;
}

std::string to_utf8(std::string_view raw, const char* encoding, const std::string& file, int64_t first_line) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1) refuse("{}: cannot read {} here; save it as UTF-8", file, encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(raw.size() * 2, '\0');
  char* in = const_cast<char*>(raw.data());  // iconv only reads it
  char* out = text.data();
  size_t in_left = raw.size();
  size_t out_left = text.size();
  const bool failed = iconv(converter.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  text.resize(text.size() - out_left);
  if (failed) {
    refuse("{}:{}: the {} text is damaged or cut short; save it again as UTF-8", file,
           first_line - 1 + line_at(text, text.size()), encoding);
  }
  return text;
}

void check_utf8(std::string_view text, const std::string& file, int64_t first_line) {
  for (size_t at = 0; at < text.size();) {
    if (static_cast<signed char>(text[at]) > 0) {
      ++at;
      continue;
    }
    if (text[at] == '\0') {
      refuse(
          "{}:{}: holds a zero byte, so it is binary, compressed, or UTF-16 without a byte-order mark; "
          "give plain UTF-8 text",
          file, first_line - 1 + line_at(text, at));
    }
    const size_t length = character_length(text.substr(at));
    if (length == 0 && complete_utf8_prefix(text) == at) {
      refuse(
          "{}:{}: ends in the middle of a UTF-8 character; if it was cut short, copy it again, and if it has "
          "another encoding, convert it with iconv",
          file, first_line - 1 + line_at(text, at));
    }
    if (length == 0) {
      refuse(
          "{}:{}: byte 0x{:02X} is not UTF-8; give plain text, converted if need be with "
          "`iconv -f WINDOWS-1252 -t UTF-8`",
          file, first_line - 1 + line_at(text, at), static_cast<unsigned char>(text[at]));
    }
    at += length;
  }
}

}  // namespace

std::optional<std::string> normalize_text(std::string_view raw, const std::string& file, int64_t first_line) {
  std::string converted;
  if (const char* encoding = wide_encoding(raw)) {
    converted = to_utf8(raw, encoding, file, first_line);
    raw = converted;
  }
  check_utf8(raw, file, first_line);
  if (!raw.starts_with(kByteOrderMark) && raw.find('\r') == std::string_view::npos) return std::nullopt;

  while (raw.starts_with(kByteOrderMark)) raw.remove_prefix(kByteOrderMark.size());
  std::string text;
  text.reserve(raw.size());
  for (size_t at = 0; at < raw.size(); ++at) {
    if (raw[at] != '\r') {
      text += raw[at];
    } else if (!raw.substr(at + 1).starts_with('\n')) {
      text += '\n';
    }
  }
  return text;
}

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    text += length == 0 ? "\xEF\xBF\xBD"sv : bytes.substr(0, length);
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::string path_as_text(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t length = stands_for_a_byte(bytes) ? 0 : character_length(bytes);
    const auto byte = static_cast<unsigned char>(bytes.front());
    text += length > 0
                ? std::string(bytes.substr(0, length))
                : std::string{'\xEF', static_cast<char>(0x9C + (byte >> 6)), static_cast<char>(0x80 + (byte & 0x3FU))};
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::string path_from_text(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool is_byte = stands_for_a_byte(text);
    bytes += is_byte ? static_cast<char>((text[1] & 3) << 6 | (text[2] & 0x3F)) : text.front();
    text.remove_prefix(is_byte ? 3 : 1);
  }
  return bytes;
}

size_t complete_utf8_prefix(std::string_view bytes) {
  for (size_t tail = 1; tail <= std::min<size_t>(3, bytes.size()); ++tail) {
    const char byte = bytes[bytes.size() - tail];
    if (is_continuation(byte)) continue;
    return announced_length(static_cast<unsigned char>(byte)) > tail ? bytes.size() - tail : bytes.size();
  }
  return bytes.size();
}

int64_t line_at(std::string_view text, size_t offset) { return 1 + std::ranges::count(text.substr(0, offset), '\n'); }

std::string as_xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : replace_invalid_utf8(text)) {
    if (letter == '<' || letter == '>' || letter == '&' || letter == '"' || letter == '\'') {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return escaped;
}

}  // namespace weft
