// The rows of JSON Lines and CSV files, as objects.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace weft {

/// A parsed number takes some 30 times its bytes, and text few. So a line may pass the first limit only by its text,
/// and only if it is a document.
inline constexpr int64_t kLongestRow = int64_t{16} << 20;
inline constexpr int64_t kLongestJsonLine = int64_t{64} << 20;
inline constexpr int64_t kMostColumns = 1 << 14;

struct Record {
  const std::string* file;
  int64_t line;
  nlohmann::json object;
  std::string_view source = {};  ///< its line of JSON

  [[nodiscard]] std::string place() const;
  [[nodiscard]] bool has(const std::string& key) const { return object.contains(key) && !object[key].is_null(); }
  /// For messages.
  [[nodiscard]] std::string keys() const;
  /// Refuses one that is absent or not text, and names the keys that the row has. `remedy` ends the message.
  [[nodiscard]] const std::string& text(const std::string& key, std::string_view remedy) const;
};

/// Returns false to stop.
using RecordVisitor = std::function<bool(const Record&)>;

Record parse_record(std::string_view line, const std::string& file, int64_t number);
/// Passes over blank lines.
void for_each_json_record(std::string_view text, const std::string& file, int64_t first_line,
                          const RecordVisitor& visit);
/// The first line names the columns, which also go by their names in small letters, between commas, semicolons or tabs.
/// A cell that starts with a quote is read as RFC 4180 has it, but between tabs only if the whole cell is so
/// quoted, or the rows would be uneven otherwise.
void for_each_csv_record(std::string_view text, const std::string& file, const RecordVisitor& visit);

}  // namespace weft
