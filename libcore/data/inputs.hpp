#pragma once

#include <functional>
#include <vector>

#include "base/file.hpp"
#include "data/records.hpp"

namespace weft {

inline constexpr int kDeepestFolder = 32;

/// The files of a path, a glob or a folder, in order of name. A folder gives all that lie within it and are not hidden.
/// `role` is the key or argument that named it. `takes` is asked of each file and folder, and may pass it over.
std::vector<Path> files_named_by(const Path& path, const std::string& role,
                                 const std::function<bool(const Path&)>& takes = {});

/// By its name or, failing that, by whether its first line is an object with a key that rows have.
bool holds_json_lines(const Path& path, std::string_view start, const std::string& text_column);

/// By its name.
bool is_csv(const Path& path);

enum class RowFormat : uint8_t { kText, kJsonLines, kCsv };

/// Enough of a file to tell what its rows are.
struct FileStart {
  std::string name;
  RowFormat format;
  std::string text;  ///< of JSON Lines, whole lines

  /// For JSON Lines that have a row.
  void visit_first(const std::function<void(const Record&)>& visit) const;
};

FileStart start_of_rows(const Path& path, const std::string& role, const std::string& text_column);

}  // namespace weft
