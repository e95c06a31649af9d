#include "tokenizer/precompiled.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/encoding.hpp"

namespace weft {
namespace {

void expect_of_charsmap(bool holds, const char* fault) {
  if (!holds) refuse("the Precompiled normalizer's precompiled_charsmap {}; copy the file again", fault);
}

uint32_t little_endian_at(std::string_view bytes, size_t at) {
  uint32_t word = 0;
  for (size_t i = 4; i > 0; --i) word = (word << 8U) | static_cast<unsigned char>(bytes[at + i - 1]);
  return word;
}

/// A cell of a double-array trie, as Darts-clone packs it: a node, or else the value of the key that ends at one.
struct TrieCell {
  static constexpr uint32_t kValueBit = 1U << 31U;
  uint32_t bits;

  [[nodiscard]] bool is_value() const { return (bits & kValueBit) != 0; }
  [[nodiscard]] uint32_t value() const { return bits & ~kValueBit; }
  [[nodiscard]] bool follows(unsigned char byte) const { return !is_value() && (bits & 0xFFU) == byte; }
  [[nodiscard]] bool ends_key() const { return (bits & 0x100U) != 0; }
  /// The node's own place XOR this is that of its value, and XOR a byte too that of a child.
  [[nodiscard]] uint32_t offset() const { return (bits >> 10U) << ((bits & 0x200U) != 0 ? 8U : 0U); }
};

/// The end of the user-perceived character that starts at `at`.
size_t end_of_grapheme(std::string_view text, size_t at) {
  int32_t state = 0;
  for (int32_t last = next_character(text, at); at < text.size();) {
    size_t after = at;
    const int32_t next = next_character(text, after);
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
    at = after;
  }
  return at;
}

/// The trie's size in bytes, the trie, and then the replacements, each ending in NUL.
class Charsmap {
 public:
  explicit Charsmap(std::string_view bytes) {
    expect_of_charsmap(bytes.size() >= 4, "is cut short");
    const size_t trie_bytes = little_endian_at(bytes, 0);
    expect_of_charsmap(trie_bytes <= bytes.size() - 4, "is cut short");
    expect_of_charsmap(trie_bytes > 0 && trie_bytes % 4 == 0, "has no whole trie");
    for (size_t at = 0; at < trie_bytes; at += 4) cells_.push_back({little_endian_at(bytes, 4 + at)});
    replacements_ = bytes.substr(4 + trie_bytes);
    expect_of_charsmap(replace_invalid_utf8(replacements_) == replacements_, "has replacements that are not UTF-8");
    for (size_t at = 0; at < cells_.size(); ++at) check_cell(at);
    for (size_t byte = 0; byte < stays_.size(); ++byte)
      stays_.at(byte) = byte != '\r' && !replacement_of(std::string(1, static_cast<char>(byte)));
  }

  /// It follows the tokenizers library, which differs from SentencePiece: a short grapheme is replaced as a whole by
  /// the shortest key that it starts with, and any other a character at a time.
  void apply(std::string& text) const {
    constexpr size_t kLongestWhole = 5;
    const auto byte_at = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
    std::string changed;
    size_t copied = 0;
    const auto replaces = [&](size_t first, size_t end) {
      const std::optional<std::string_view> found = replacement_of(std::string_view(text).substr(first, end - first));
      if (found) changed.append(text, copied, first - copied).append(*found);
      copied = found ? end : copied;
      return found.has_value();
    };
    for (size_t at = 0; at < text.size();) {
      // ASCII before ASCII is a grapheme of its own, but for CR before LF.
      if ((byte_at(at) | byte_at(at + 1)) < stays_.size() && stays_.at(byte_at(at))) {
        ++at;
        continue;
      }
      const size_t end = end_of_grapheme(text, at);
      if (end - at <= kLongestWhole && replaces(at, end)) at = end;
      while (at < end) {
        const size_t first = at;
        next_character(text, at);
        replaces(first, at);
      }
    }
    if (copied > 0) text = std::move(changed.append(text, copied));
  }

 private:
  void check_cell(size_t at) const {
    constexpr size_t kLongestReplacement = 64;
    if (cells_[at].is_value()) {
      expect_of_charsmap(at > 0, "has no whole trie");
      return;
    }
    const size_t base = at ^ cells_[at].offset();
    expect_of_charsmap(base < cells_.size(), "has a trie that leads outside itself");
    if (!cells_[at].ends_key()) return;
    const size_t start = cells_[base].value();
    expect_of_charsmap(start < replacements_.size() && (static_cast<uint8_t>(replacements_[start]) & 0xC0U) != 0x80,
                       "has a key without a replacement");
    expect_of_charsmap(
        std::string_view(replacements_).substr(start, kLongestReplacement + 1).find('\0') != std::string_view::npos,
        "has a replacement that is too long, or has no end");
  }

  /// That of the shortest key that the text starts with.
  [[nodiscard]] std::optional<std::string_view> replacement_of(std::string_view text) const {
    size_t base = cells_[0].offset();
    for (const unsigned char byte : text) {
      const size_t at = base ^ byte;
      if (byte == 0 || at >= cells_.size() || !cells_[at].follows(byte)) break;
      base = at ^ cells_[at].offset();
      if (cells_[at].ends_key()) return &replacements_[cells_[base].value()];
    }
    return std::nullopt;
  }

  std::vector<TrieCell> cells_;
  std::string replacements_;
  std::array<bool, 128> stays_{};
};

}  // namespace

Normalizer read_precompiled(const Part& part) {
  constexpr const char* kKey = "precompiled_charsmap";
  expect_of_charsmap(part.has(kKey) && part.at(kKey).json->is_string(), "is missing, or is not text");
  const std::optional<std::string> bytes = from_base64(part.at(kKey).text());
  expect_of_charsmap(bytes.has_value(), "is not base 64");
  return [map = std::make_shared<const Charsmap>(bytes.value())](std::string& text, bool) { map->apply(text); };
}

}  // namespace weft
