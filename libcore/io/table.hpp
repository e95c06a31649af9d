// Parquet and Arrow files, which a module reads, so that weft runs without Apache Arrow.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace weft {

inline constexpr std::string_view kParquetMagic = "PAR1";
inline constexpr std::string_view kArrowFileMagic{"ARROW1\0\0", 8};
inline constexpr std::string_view kArrowStreamMagic = "\xFF\xFF\xFF\xFF";

/// Bytes that start with either are an image, and become {"base64": "..."} in a row.
inline constexpr std::string_view kPngMagic = "\x89PNG";
inline constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";

/// By a file's first 8 bytes.
inline bool is_table(std::string_view start) {
  return start.starts_with(kParquetMagic) || start.starts_with(kArrowFileMagic) || start.starts_with(kArrowStreamMagic);
}

/// The module throws a std::system_error for a failure of the file system, and another exception for a damaged file.
class TableReader {
 public:
  virtual ~TableReader() = default;
  /// Appends the next few rows as JSON Lines, without their null fields. Returns false at the end.
  virtual bool append_rows(std::string& lines) = 0;
  [[nodiscard]] virtual int64_t bytes_read() const = 0;
};

/// What the module exports, under kTableEntryName.
using TableEntry = TableReader*(const char* path, std::string_view start);
inline constexpr const char* kTableEntryName = "weft_open_table_1";

}  // namespace weft
