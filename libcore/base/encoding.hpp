#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

/// Brings text, as editors save it, to UTF-8 with LF line ends and no byte-order mark. Returns nothing where `raw`
/// already is that, so that a large mapped file is not copied. Refuses what is not text, naming `file` and the line.
std::optional<std::string> normalize_text(std::string_view raw, const std::string& file, int64_t first_line = 1);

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

}  // namespace weft
