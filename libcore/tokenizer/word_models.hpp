// The models, which turn one word into ids. BPE and WordPiece are here.
#pragma once

#include <array>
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

/// Of model.vocab, in either form. The tokens point into the JSON. If one is there twice, text gets the later id.
std::vector<std::pair<std::string_view, int32_t>> tokens_with_ids(const Part& vocabulary);

/// What stands for a space in SentencePiece's vocabularies.
inline constexpr std::string_view kSpaceMark = "▁";

/// The first such mark that follows something else, or the word's size.
size_t first_mark_after_text(std::string_view word);
/// Whether the mark is a token, and no token spans such a place.
bool parts_at_space_marks(const Vocabulary& vocabulary);

/// The characters that spell bytes in a byte-level vocabulary: a printable byte's own, and from U+0100 on for the
/// others.
std::array<int32_t, 256> byte_characters();

class WordModel : boost::noncopyable {
 public:
  virtual ~WordModel() = default;

  /// In O(n log n) for a word of n bytes.
  virtual void append(std::string_view word, Ids& ids) const = 0;
  /// Where a long word may be cut with no change to its ids, or its size.
  [[nodiscard]] virtual size_t first_seam(std::string_view word) const { return word.size(); }
  /// Whether a word's ids depend on all of it, so that no trial on a part can show that a cut is safe.
  [[nodiscard]] virtual bool weighs_whole_words() const { return false; }
  /// What the token stands for in text.
  [[nodiscard]] virtual std::string bytes_of(const std::string& token) const = 0;
};

/// The vocabulary must outlive it.
std::unique_ptr<WordModel> read_word_model(const Part& part, const Vocabulary& vocabulary, bool is_byte_level);

}  // namespace weft
