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
};

/// Nothing if the file is of none of those kinds. A Megatron pair may be named by either file, or by what they share.
/// Refuses one that is malformed or cut short.
std::optional<TokenLayout> foreign_layout(const Path& path);

/// Opening one reads none of its ids, and those that are read don't stay in the process's memory.
class TokenArray {
 public:
  explicit TokenArray(TokenLayout layout);

  [[nodiscard]] const TokenLayout& layout() const { return layout_; }
  /// Refuses an id outside the vocabulary.
  [[nodiscard]] std::vector<int32_t> read(int64_t first, int64_t count, int64_t vocabulary) const;
  /// Of a layout that has them.
  [[nodiscard]] int64_t end_of_document(int64_t document) const;

 private:
  TokenLayout layout_;
  HeldFile file_;
};

}  // namespace weft
