#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct UConverter;

namespace weft {

/// Brings text, as editors save it, to UTF-8 with LF line ends and no byte-order mark. It takes UTF-8, and UTF-16 or
/// UTF-32 with such a mark. Refuses what is not text, naming `file` and the line.
class TextDecoder {
 public:
  explicit TextDecoder(std::string file) : file_(std::move(file)) {}

  /// Blocks may end anywhere, but the first must hold the whole mark.
  void append(std::string_view block, bool is_last, std::string& text);

 private:
  [[noreturn]] void refuse_bytes(bool is_cut_short) const;

  std::string file_;
  std::string_view encoding_ = "UTF-8";
  std::shared_ptr<UConverter> converter_;
  int64_t line_ = 1;
  char16_t last_ = 0;  ///< 0 until the marks are over
};

/// The same for a whole text. Returns nothing where `raw` needs no change, so that a large mapped file is not copied.
std::optional<std::string> normalize_text(std::string_view raw, const std::string& file);

/// Puts U+FFFD in the place of each byte that is not part of a UTF-8 character.
std::string replace_invalid_utf8(std::string_view bytes);

/// A file's name is any bytes, and TOML is UTF-8. So a byte b that is not part of a character is written as the
/// private-use character U+F700 + b, and so is each byte of such a character itself.
std::string path_as_text(std::string_view bytes);
std::string path_from_text(std::string_view text);

/// The length of `bytes` without a last character that more bytes could still complete.
size_t complete_utf8_prefix(std::string_view bytes);

/// The line, from 1, that holds byte `offset`.
int64_t line_at(std::string_view text, size_t offset);

/// Text that stays text in an element or an attribute of XML or HTML.
std::string as_xml_text(std::string_view text);

/// Nothing if it is not that.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace weft
