#include "base/toml.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

/// The parser bounds the nesting of values, but not that of dotted names, which it would follow until the stack ends.
void check_dotted_names(const std::string& text, const Path& file) {
  constexpr int kMostDots = 64;
  int line = 1;
  int dots = 0;
  char closer = 0;  // of the string or comment that the scan is in
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\n') {
      ++line;
      dots = 0;
      closer = 0;
    } else if (closer != 0) {
      if (letter == '\\' && closer == '"') ++at;
      if (letter == closer) closer = 0;
    } else if (letter == '"' || letter == '\'' || letter == '#') {
      closer = letter == '#' ? '\n' : letter;
    } else if (letter == ',') {
      dots = 0;
    } else if (letter == '.' && ++dots > kMostDots) {
      refuse("{}:{}: a name has over {} dots; keys are written section.key", file.string(), line, kMostDots);
    }
  }
}

}  // namespace

toml::table parse_toml(const std::string& text, const Path& file) {
  check_dotted_names(text, file);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}: not valid TOML ({}); write `key = value` lines under [section] headings, with text in quotes",
           file.string(), error.source().begin.line, error.description());
  }
}

std::string toml_string(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

std::string TomlEntry::place() const { return fmt::format("{}:{}", file->string(), position.line); }

void TomlEntry::reject(const std::string& complaint) const { refuse("{}: {} {}", place(), excerpt(key), complaint); }

void TomlEntry::reject_unknown(const std::vector<std::string>& known) const {
  refuse("{}: unknown key {}; the nearest is {}", place(), excerpt(key), nearest_name(key, known));
}

std::string TomlEntry::text(const std::string& complaint) const {
  std::string found = value->value_exact<std::string>().value_or("");
  if (found.empty() || found.find('\0') != std::string::npos) reject(complaint);
  return found;
}

Setting TomlEntry::setting() const {
  Setting own{{}, std::bind_front(&TomlEntry::reject, this)};
  value->visit([&]<class Node>(const Node& node) {
    if constexpr (toml::is_number<Node> || toml::is_boolean<Node> || toml::is_string<Node>) own.value = node.get();
  });
  return own;
}

std::vector<TomlEntry> TomlEntry::entries() const {
  if (!value->is_table()) reject(fmt::format("must be a table; write [{}] on a line of its own", excerpt(key)));
  std::vector<TomlEntry> all;
  for (const auto& [name, item] : *value->as_table())
    all.push_back({std::string(name.str()), &item, name.source().begin, file});
  std::ranges::sort(all, {},
                    [](const TomlEntry& entry) { return std::pair(entry.position.line, entry.position.column); });
  return all;
}

std::vector<TomlEntry> TomlEntry::items(const std::string& complaint) const {
  if (!value->is_array() || value->as_array()->empty()) reject(complaint);
  return transformed(*value->as_array(),
                     [&](const toml::node& item) { return TomlEntry{key, &item, item.source().begin, file}; });
}

}  // namespace weft
