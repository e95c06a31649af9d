// Learns a byte-level BPE from counted words, and writes it as Hugging Face's files.
#pragma once

#include "tokenizer/word_counts.hpp"

namespace weft {

/// Its ids are those of the special tokens, then of the 256 bytes, then of the merges.
struct TrainedBpe {
  std::vector<std::string> special_tokens;  ///< the first ends a text
  /// Of symbols: a byte, or 256 plus the index of an earlier merge.
  std::vector<std::array<int32_t, 2>> merges = {};

  [[nodiscard]] int64_t size() const { return std::ssize(special_tokens) + 256 + std::ssize(merges); }
  [[nodiscard]] std::string tokenizer_json() const;
  [[nodiscard]] std::string config_json() const;
};

/// The commonest pair comes first, and among equals that of the lowest symbols. It stops early where no pair occurs
/// twice.
std::vector<std::array<int32_t, 2>> learn_merges(WordTally words, int64_t most_merges);

/// Whether a byte-level vocabulary or its decoder would take this token for the spelling of other bytes.
bool looks_like_spelled_bytes(std::string_view token);

/// How tokenizer_json() starts. Other programs put these keys in another order.
std::string_view start_of_trained_tokenizer();
/// Whether config_json() wrote this, for any special tokens.
bool is_trained_config(const std::string& text);

}  // namespace weft
