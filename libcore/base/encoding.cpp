#include "base/encoding.hpp"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "base/error.hpp"

namespace weft {
namespace {

using namespace std::string_view_literals;

/// The length of the character that `bytes` starts with, or 0 if it starts with none.
size_t character_length(std::string_view bytes) {
  size_t length = 0;
  UChar32 character = 0;
  U8_NEXT(bytes, length, bytes.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
  return character < 0 ? 0 : length;
}

/// Whether it starts with one of U+F780 to U+F7FF.
bool stands_for_a_byte(std::string_view text) {
  return (text.starts_with("\xEF\x9E") || text.starts_with("\xEF\x9F")) && character_length(text) == 3;
}

/// Empty without a mark. ICU also knows those of encodings such as UTF-7, with which plain text may start by chance.
std::string_view marked_encoding(std::string_view raw) {
  UErrorCode status = U_ZERO_ERROR;
  const std::string start(raw.substr(0, 4));
  const char* name = ucnv_detectUnicodeSignature(start.c_str(), static_cast<int32_t>(start.size()), nullptr, &status);
  const std::string_view found = name != nullptr ? name : "";
  return found == "UTF-8" || found.starts_with("UTF-16") || found.starts_with("UTF-32") ? found : "";
}

void check_icu(UErrorCode status, const std::string& file) {
  if (U_FAILURE(status)) fail("{}: ICU cannot decode it: {}", file, u_errorName(status));
}

}  // namespace

void TextDecoder::append(std::string_view block, bool is_last, std::string& text) {
  UErrorCode status = U_ZERO_ERROR;
  if (!converter_) {
    if (const std::string_view marked = marked_encoding(block); !marked.empty()) encoding_ = marked;
    converter_.reset(ucnv_open(std::string(encoding_).c_str(), &status), ucnv_close);
    ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
    check_icu(status, file_);
  }
  std::u16string units(block.size() + 2, 0);  // 2 for a character that the last block began
  char16_t* end = units.data();
  const char* next = block.data();
  ucnv_toUnicode(converter_.get(), &end, end + units.size(), &next, next + block.size(), nullptr,
                 static_cast<UBool>(is_last), &status);
  int32_t kept = 0;
  for (const char16_t unit : std::u16string_view(units.data(), end)) {
    if (unit > '\r' && last_ > '\r') {
      units[kept++] = unit;
      continue;
    }
    if (unit == 0) {
      refuse(
          "{}:{}: holds a zero byte, so it is binary, compressed, or UTF-16 without a byte-order mark; "
          "give plain UTF-8 text",
          file_, line_);
    }
    if (unit == u'\uFEFF' && last_ == 0) continue;
    if (std::exchange(last_, unit) == '\r' && unit == '\n') continue;
    units[kept] = unit == '\r' ? u'\n' : unit;
    if (units[kept++] == '\n') ++line_;
  }
  if (U_FAILURE(status)) refuse_bytes(status == U_TRUNCATED_CHAR_FOUND);
  std::string bytes(size_t{3} * kept, '\0');
  int32_t length = 0;
  u_strToUTF8(bytes.data(), 3 * kept, &length, units.data(), kept, &status);
  check_icu(status, file_);
  text.append(bytes, 0, length);
}

void TextDecoder::refuse_bytes(bool is_cut_short) const {
  if (encoding_ != "UTF-8")
    refuse("{}:{}: the {} text is damaged or cut short; save it again as UTF-8", file_, line_, encoding_);
  if (is_cut_short) {
    refuse(
        "{}:{}: ends in the middle of a UTF-8 character; if it was cut short, copy it again, and if it has "
        "another encoding, convert it with iconv",
        file_, line_);
  }
  std::array<char, U8_MAX_LENGTH> bytes{};
  int8_t length = U8_MAX_LENGTH;
  UErrorCode status = U_ZERO_ERROR;
  ucnv_getInvalidChars(converter_.get(), bytes.data(), &length, &status);
  check_icu(status, file_);
  refuse(
      "{}:{}: byte 0x{:02X} is not UTF-8; give plain text, converted if need be with `iconv -f WINDOWS-1252 -t UTF-8`",
      file_, line_, static_cast<unsigned char>(bytes[0]));
}

std::optional<std::string> normalize_text(std::string_view raw, const std::string& file) {
  constexpr size_t kBlockBytes = 1 << 14;
  const bool changes = !marked_encoding(raw).empty() || raw.find('\r') != std::string_view::npos;
  TextDecoder decoder(file);
  std::string text;
  text.reserve(changes ? raw.size() : 0);
  for (size_t at = 0; at < raw.size(); at += kBlockBytes) {
    decoder.append(raw.substr(at, kBlockBytes), at + kBlockBytes >= raw.size(), text);
    if (!changes) text.clear();
  }
  return changes ? std::optional(std::move(text)) : std::nullopt;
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
  size_t length = bytes.size();
  U8_TRUNCATE_IF_INCOMPLETE(bytes, 0, length);
  return length;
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

std::optional<std::string> from_base64(std::string_view text) {
  using namespace boost::archive::iterators;
  using Bytes = transform_width<binary_from_base64<std::string_view::iterator>, 8, 6>;
  for (int padding = 0; padding < 2 && text.ends_with('='); ++padding) text.remove_suffix(1);
  std::string bytes(text.size() * 3 / 4, '\0');
  try {
    std::copy_n(Bytes(text.begin()), bytes.size(), bytes.begin());
  } catch (const dataflow_exception&) {
    return std::nullopt;
  }
  return bytes;
}

}  // namespace weft
