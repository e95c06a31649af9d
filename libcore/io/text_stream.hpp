#pragma once

#include <functional>
#include <string>

#include "base/encoding.hpp"
#include "base/file.hpp"
#include "io/json_array.hpp"

namespace weft {

/// A user's text, plain, gzip or zstd, a block at a time and normalised as by normalize_text.
/// A JSON array, a Parquet file and an Arrow file come as JSON Lines.
class TextStream {
 public:
  /// "-" is standard input.
  TextStream(const Path& path, std::string_view role);

  /// Appends about 256 KiB of whole characters. Returns false at the end.
  bool append_to(std::string& text);
  /// Passes over the rest, which it neither checks nor keeps, until it has counted over `most` bytes.
  int64_t skip(int64_t most);
  [[nodiscard]] bool unpacks() const { return unpacks_; }
  [[nodiscard]] bool is_table() const { return is_table_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of the file itself, compressed or not.
  [[nodiscard]] int64_t bytes_read() const { return *bytes_read_; }

  /// Fills the room as far as there are bytes, and returns how many.
  using Source = std::function<size_t(char*, size_t)>;

 private:
  std::string name_;
  std::shared_ptr<int64_t> bytes_read_ = std::make_shared<int64_t>();
  Source source_;
  std::string raw_;  ///< read, but not yet given
  TextDecoder decoder_;
  std::optional<JsonArrayLines> array_;
  bool may_be_array_;
  bool is_table_ = false;
  bool unpacks_ = false, has_ended_ = false;
};

/// By its first bytes.
bool is_compressed(std::string_view start);
/// By its name, and its text up to the first character that is no space.
bool is_json_array(const Path& path, std::string_view start);

/// In small letters, and without .gz or .zst.
std::string plain_extension(Path path);

}  // namespace weft
