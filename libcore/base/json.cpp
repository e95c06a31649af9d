#include "base/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

/// The offset at which nesting first passes the limit. The parser's callback knows no offset, and makes it quadratic in
/// a list of objects.
std::optional<size_t> too_deep_at(std::string_view text) {
  int64_t openers = 0;
  for (const char opener : {'[', '{'}) {
    for (size_t at = text.find(opener); at != std::string_view::npos && openers <= kDeepestJson;
         at = text.find(opener, at + 1))
      ++openers;
  }
  if (openers <= kDeepestJson) return std::nullopt;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (letter == '\\') ++at;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepestJson) return at;
  }
  return std::nullopt;
}

/// The library's message without its code, its own idea of the place, and the raw bytes that it last read.
std::string cause_of(const std::exception& error) {
  std::string_view message = error.what();
  const size_t dash = message.find(" - ");
  message.remove_prefix(dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2);
  return excerpt(message.substr(0, message.find("; last read")));
}

}  // namespace

template <class Document>
Document parse_json(std::string_view text, const std::string& file, int64_t first_line) {
  const auto line = [&](size_t offset) { return first_line + line_at(text, offset) - 1; };
  if (const auto at = too_deep_at(text)) {
    refuse("{}:{}: JSON nests deeper than {} levels; flatten it", file, line(*at), kDeepestJson);
  }
  try {
    return Document::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size()) {
      refuse("{}:{}: the JSON ends before it is complete; if the file was cut short, copy it again", file,
             line(text.size()));
    }
    refuse("{}:{}: not valid JSON ({}); correct it", file, line(error.byte - 1), cause_of(error));
  } catch (const nlohmann::json::exception& error) {
    refuse("{}:{}: not valid JSON ({}); correct it", file, first_line, cause_of(error));
  }
}

template <class Document>
std::optional<int64_t> whole_number(const Document& value) {
  if (!value.is_number()) return std::nullopt;
  const auto real = value.template get<double>();
  if (std::abs(real) > 0x1p62 || real != std::floor(real)) return std::nullopt;
  return value.template get<int64_t>();
}

template Json parse_json(std::string_view, const std::string&, int64_t);
template nlohmann::json parse_json(std::string_view, const std::string&, int64_t);
template std::optional<int64_t> whole_number(const Json&);
template std::optional<int64_t> whole_number(const nlohmann::json&);

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace weft
