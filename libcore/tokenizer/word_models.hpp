// BPE and WordPiece, which turn one word into ids.
#pragma once

#include <boost/core/noncopyable.hpp>
#include <memory>
#include <optional>
#include <unordered_map>

#include "tokenizer/part.hpp"

namespace weft {

struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};
using Vocabulary = std::unordered_map<std::string, int32_t, TextHash, std::equal_to<>>;

class WordModel : boost::noncopyable {
 public:
  virtual ~WordModel() = default;

  /// In O(n log n) for a word of n bytes.
  virtual void append(std::string_view word, Ids& ids) const = 0;
  /// Where a long word may be cut with no change to its ids, or its size.
  [[nodiscard]] virtual size_t first_seam(std::string_view word) const { return word.size(); }
  /// What the token stands for in text.
  [[nodiscard]] virtual std::string bytes_of(const std::string& token) const = 0;
};

/// The vocabulary must outlive it.
std::unique_ptr<WordModel> read_word_model(const Part& part, const Vocabulary& vocabulary, bool is_byte_level);

}  // namespace weft
