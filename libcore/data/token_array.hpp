// Files that are one long run of token ids, read in place: Megatron's .bin and .idx, llm.c's .bin, and .npy.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "io/held_file.hpp"

namespace weft {

/// Where such a file's ids are. They are little-endian.
struct TokenLayout {
  Path file;
  std::string format;
  int64_t offset = 0;
  int64_t count = 0;
  int64_t width = 2;  ///< bytes
  bool is_signed = false;
  std::optional<int64_t> documents = std::nullopt;
  int64_t ends_offset = 0;  ///< of a uint64 for each document, the index after its last token; 0 without those

  /// Not its file, which a host may have in another place.
  static auto fields(auto& self) {
    return std::tie(self.format, self.offset, self.count, self.width, self.is_signed, self.documents, self.ends_offset);
  }
};

struct MegatronPair {
  Path tokens, index;
};

/// Nothing if the path names none, by either file or by what they share.
std::optional<MegatronPair> megatron_pair(const Path& path);

/// Nothing if the file is of none of those kinds. Refuses one that is malformed or cut short.
std::optional<TokenLayout> foreign_layout(const Path& path);

/// Opening one reads none of its ids, and those that are read don't stay in the process's memory.
class TokenArray {
 public:
  /// Refuses a file that is too short for the layout.
  explicit TokenArray(TokenLayout layout);
  /// For one that has passed that check. It opens nothing yet.
  TokenArray(TokenLayout layout, FileSample sample) : layout_(std::move(layout)), file_(layout_.file, sample) {}

  [[nodiscard]] const FileSample& sample() const { return file_.sample(); }
  [[nodiscard]] const TokenLayout& layout() const { return layout_; }
  /// Refuses an id outside the vocabulary.
  [[nodiscard]] std::vector<int32_t> read(int64_t first, int64_t count, int64_t vocabulary) const;
  [[nodiscard]] std::string read_bytes(int64_t offset, int64_t bytes) const { return file_.read(offset, bytes); }

  /// Of a layout that has them.
  [[nodiscard]] int64_t end_of_document(int64_t document) const;

 private:
  TokenLayout layout_;
  HeldFile file_;
};

}  // namespace weft
