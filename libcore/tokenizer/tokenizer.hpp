// Hugging Face's tokenizer.json.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft {

using Ids = std::vector<int32_t>;

inline constexpr int64_t kMostTokenizerBytes = int64_t{256} << 20;
/// Merging takes some 40 times a word's bytes.
inline constexpr int64_t kLongestWord = int64_t{4} << 20;

/// One text or two, with the special tokens that the tokenizer puts round them.
struct Framed {
  Ids ids, types;
};

/// Threads may share one, each with an Encoder of its own.
class Tokenizer {
 public:
  /// Refuses a part that it does not support, by name.
  Tokenizer(const std::string& json, const std::string& file);

  /// One more than its highest id.
  [[nodiscard]] int64_t size() const;
  [[nodiscard]] std::optional<int32_t> id_of(std::string_view token) const;
  /// Of what each id stands for.
  [[nodiscard]] uint64_t fingerprint() const;

  /// What an id adds to text, which may be part of a character. Nothing for an id that it lacks.
  [[nodiscard]] std::string_view bytes_of(int32_t id) const;
  [[nodiscard]] std::string decode(std::span<const int32_t> ids) const;

  [[nodiscard]] Framed framed(const Ids& first, const Ids* second = nullptr) const;
  /// The special tokens before and after one text.
  [[nodiscard]] const Ids& opening() const;
  [[nodiscard]] const Ids& closing() const;
  /// Without those at its ends. A text that a template wrote has them already, and must not get them twice.
  [[nodiscard]] Ids unframed(Ids ids) const;

 private:
  friend class Encoder;
  struct Rules;
  std::shared_ptr<const Rules> rules_;
};

/// It remembers recent words, in 2 MiB.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer);

  /// For valid UTF-8. It adds no special tokens, but finds those in the text. A text that `continues` is the rest of
  /// one that was cut at a seam. Refuses a word over kLongestWord, and the caller adds the place.
  void append(std::string_view text, Ids& ids, bool continues = false);
  Ids encode(std::string_view text);

  /// The last place near its end where the text can be cut with no change to its ids; 0 if it finds none.
  size_t last_seam(std::string_view text);

 private:
  struct Remembered {
    uint8_t bytes = 0, count = 0;
    std::array<char, 22> word{};
    std::array<int32_t, 10> ids{};
  };

  void append_word(std::string_view word, Ids& ids);
  bool is_seam(std::string_view text, size_t at);

  std::shared_ptr<const Tokenizer::Rules> rules_;
  std::vector<Remembered> remembered_;
  size_t words_ = 0;  ///< that the model has had, for is_seam
};

}  // namespace weft
