// How often each word of a corpus occurs, which is all that a BPE is learnt from.
#pragma once

#include "tokenizer/word_models.hpp"

namespace weft {

using WordTally = std::unordered_map<std::string, int64_t, TextHash, std::equal_to<>>;

/// A longer word counts as several, so no token is longer.
inline constexpr size_t kLongestCountedWord = 256;

/// Cuts text as the trained tokenizer will: at its special tokens, and then by GPT-2's rules. Threads may share one.
class WordCounter {
 public:
  explicit WordCounter(std::vector<std::string> special_tokens);

  void count(std::string_view text, WordTally& tally) const;

  /// The last place where a cut leaves every word whole; 0 if there is none.
  static size_t last_gap(std::string_view text);

 private:
  Pattern special_, words_;
};

/// The sum of tallies, in bounded memory: whenever it passes `most_bytes`, it forgets its rarest words until half is
/// left. The same tallies in the same order give the same counts.
class WordCounts {
 public:
  explicit WordCounts(int64_t most_bytes = int64_t{192} << 20) : most_bytes_(most_bytes) {}

  void add(WordTally tally);

  [[nodiscard]] int64_t words() const { return words_; }
  /// Of those occurrences.
  [[nodiscard]] int64_t forgotten() const { return forgotten_; }
  [[nodiscard]] WordTally take() { return std::move(counts_); }

 private:
  void forget_rarest();

  WordTally counts_;
  int64_t most_bytes_, bytes_ = 0, words_ = 0, forgotten_ = 0;
};

}  // namespace weft
