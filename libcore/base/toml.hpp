#pragma once

#include <toml++/toml.h>

#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/setting.hpp"

namespace weft {

/// Refuses malformed TOML, and names nested over 64 deep, with the file and the line.
toml::table parse_toml(const std::string& text, const Path& file);

/// The text in quotes, on one line.
std::string toml_string(const std::string& text);

/// A key and its value, and where they stand. Each getter refuses another kind of value, with that place.
struct TomlEntry {
  std::string key;
  const toml::node* value;
  toml::source_position position;
  const Path* file;

  [[nodiscard]] std::string place() const;
  [[noreturn]] void reject(const std::string& complaint) const;
  [[noreturn]] void reject_unknown(const std::vector<std::string>& known) const;

  /// It may not be empty.
  [[nodiscard]] std::string text(const std::string& complaint) const;
  [[nodiscard]] Setting setting() const;
  [[nodiscard]] bool flag() const { return setting().flag(); }
  [[nodiscard]] int64_t count(int64_t least, int64_t most) const { return setting().integer(least, most); }
  [[nodiscard]] double number(double least, double most) const { return setting().number(least, most); }
  /// A table's, in the file's order, which TOML's tables don't keep.
  [[nodiscard]] std::vector<TomlEntry> entries() const;
  /// A list's, which may not be empty. They have this key.
  [[nodiscard]] std::vector<TomlEntry> items(const std::string& complaint) const;
};

}  // namespace weft
