#include "tokenizer/word_models.hpp"

#include <algorithm>
#include <array>
#include <queue>

#include "tokenizer/normalizers.hpp"
#include "tokenizer/unigram.hpp"

namespace weft {
namespace {

constexpr int32_t kAbsent = -1;

int32_t id_in(const Vocabulary& vocabulary, std::string_view token) {
  const auto found = vocabulary.find(token);
  return found == vocabulary.end() ? kAbsent : found->second;
}

class Bpe final : public WordModel {
 public:
  Bpe(const Part& part, const Vocabulary& vocabulary, bool is_byte_level)
      : vocabulary_(vocabulary),
        is_byte_level_(is_byte_level),
        falls_back_(part.flag("byte_fallback", false)),
        fuses_unknown_(part.flag("fuse_unk", false)),
        takes_whole_words_(part.flag("ignore_merges", false)),
        unknown_(part.has("unk_token") ? id_in(vocabulary, part.at("unk_token").text()) : kAbsent) {
    if (part.has("dropout") && *part.at("dropout").json != 0) part.unsupported("with dropout");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!part.text(key, "").empty()) part.unsupported(fmt::format("BPE with {}", key));
    }
    for (int byte = 0; byte < 256; ++byte) {
      byte_ids_.at(byte) = id_in(vocabulary, is_byte_level ? spelled({std::array{static_cast<char>(byte)}.data(), 1})
                                                           : fmt::format("<0x{:02X}>", byte));
      byte_of_[characters_.at(byte)] = static_cast<char>(byte);
    }
    for (int32_t rank = 0; const Part& merge : part.at("merges").items()) add_merge(merge, rank++);
    has_seams_ = !is_byte_level && !takes_whole_words_ && parts_at_space_marks(vocabulary);
  }

  void append(std::string_view word, Ids& ids) const override {
    const int32_t whole =
        takes_whole_words_ ? id_in(vocabulary_, is_byte_level_ ? std::string_view(spelled(word)) : word) : kAbsent;
    if (whole != kAbsent) return ids.push_back(whole);
    const size_t first = ids.size();
    append_symbols(word, ids);
    merge(ids, first);
  }

  [[nodiscard]] size_t first_seam(std::string_view word) const override {
    return has_seams_ ? first_mark_after_text(word) : word.size();
  }

  [[nodiscard]] std::string bytes_of(const std::string& token) const override {
    if (!is_byte_level_ && token.size() == 6 && token.starts_with("<0x")) {
      const auto* found = std::ranges::find(byte_ids_, id_in(vocabulary_, token));
      if (found != byte_ids_.end()) return {static_cast<char>(found - byte_ids_.begin())};
    }
    std::string bytes;
    for (size_t at = 0; at < token.size();) {
      const int32_t character = next_character(token, at);
      if (is_byte_level_ && byte_of_.contains(character)) {
        bytes += byte_of_.at(character);
      } else {
        append_character(bytes, character == 0x2581 ? ' ' : character);
      }
    }
    return bytes;
  }

 private:
  struct Merge {
    int32_t rank, id;
  };

  static uint64_t key_of(int32_t left, int32_t right) {
    return (uint64_t{static_cast<uint32_t>(left)} << 32) | static_cast<uint32_t>(right);
  }

  [[nodiscard]] std::string spelled(std::string_view bytes) const {
    std::string token;
    for (const unsigned char byte : bytes) append_character(token, characters_.at(byte));
    return token;
  }

  void add_merge(const Part& merge, int32_t rank) {
    std::vector<std::string> halves;
    if (merge.json->is_string()) {
      halves = split(merge.text(), " ");
    } else {
      for (const Part& half : merge.items()) halves.push_back(half.text());
    }
    merge.expect(halves.size() == 2, "pairs of tokens");
    const std::array own{id_in(vocabulary_, halves[0]), id_in(vocabulary_, halves[1]),
                         id_in(vocabulary_, halves[0] + halves[1])};
    merge.expect(std::ranges::count(own, kAbsent) == 0, "of tokens in the vocabulary");
    merges_[key_of(own[0], own[1])] = {rank, own[2]};
  }

  void append_symbols(std::string_view word, Ids& ids) const {
    bool follows_unknown = false;
    for (size_t at = 0; at < word.size();) {
      const size_t start = at;
      int32_t id = byte_ids_.at(static_cast<unsigned char>(word[at]));
      if (is_byte_level_) {
        ++at;
      } else {
        next_character(word, at);
        id = id_in(vocabulary_, word.substr(start, at - start));
      }
      const std::string_view bytes = word.substr(start, at - start);
      const bool is_spelled =
          id == kAbsent && falls_back_ && !is_byte_level_ &&
          std::ranges::none_of(bytes, [&](unsigned char byte) { return byte_ids_.at(byte) == kAbsent; });
      if (is_spelled) {
        for (const unsigned char byte : bytes) ids.push_back(byte_ids_.at(byte));
      } else if (id != kAbsent || (unknown_ != kAbsent && !(follows_unknown && fuses_unknown_))) {
        ids.push_back(id != kAbsent ? id : unknown_);
      }
      follows_unknown = id == kAbsent && !is_spelled;
    }
  }

  /// Merges the ids from `first` on: the pair of the lowest rank first, and among equals the leftmost.
  void merge(Ids& ids, size_t first) const {
    int32_t* symbols = ids.data() + first;
    const auto count = static_cast<int32_t>(ids.size() - first);
    std::vector<std::array<int32_t, 2>> neighbours(count);
    for (int32_t at = 0; at < count; ++at) neighbours[at] = {at - 1, at + 1};
    const auto merge_at = [&](int32_t at) {
      const bool has_pair = at >= 0 && symbols[at] != kAbsent && neighbours[at][1] < count;
      return has_pair ? merges_.find(key_of(symbols[at], symbols[neighbours[at][1]])) : merges_.end();
    };
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> open;
    const auto offer = [&](int32_t at) {
      if (const auto found = merge_at(at); found != merges_.end()) open.push(key_of(found->second.rank, at));
    };
    for (int32_t at = 0; at + 1 < count; ++at) offer(at);
    while (!open.empty()) {
      const uint64_t top = open.top();
      open.pop();
      const auto at = static_cast<int32_t>(top & UINT32_MAX);
      const auto found = merge_at(at);
      if (found == merges_.end() || key_of(found->second.rank, at) != top) continue;
      const int32_t taken = neighbours[at][1];
      symbols[at] = found->second.id;
      symbols[taken] = kAbsent;
      neighbours[at][1] = neighbours[taken][1];
      if (neighbours[at][1] < count) neighbours[neighbours[at][1]][0] = at;
      offer(neighbours[at][0]);
      offer(at);
    }
    ids.erase(std::remove(ids.begin() + static_cast<int64_t>(first), ids.end(), kAbsent), ids.end());
  }

  const Vocabulary& vocabulary_;
  bool is_byte_level_, falls_back_, fuses_unknown_, takes_whole_words_;
  bool has_seams_ = false;
  int32_t unknown_;
  std::array<int32_t, 256> characters_ = byte_characters();
  std::array<int32_t, 256> byte_ids_{};
  std::unordered_map<int32_t, char> byte_of_;
  std::unordered_map<uint64_t, Merge> merges_;
};

class WordPiece final : public WordModel {
 public:
  WordPiece(const Part& part, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(part.text("continuing_subword_prefix", "##")),
        unknown_(id_in(vocabulary, part.text("unk_token", "[UNK]"))),
        most_characters_(part.has("max_input_chars_per_word") ? part.at("max_input_chars_per_word").id() : 100) {
    part.expect(unknown_ != kAbsent, "a WordPiece whose unk_token is in its vocabulary");
    for (const auto& [token, id] : vocabulary) longest_ = std::max(longest_, token.size());
  }

  /// The longest token first. A word that cannot be spelled is unknown as a whole.
  void append(std::string_view word, Ids& ids) const override {
    const auto is_start = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; };
    if (std::ranges::count_if(word, is_start) > most_characters_) return ids.push_back(unknown_);
    const size_t first = ids.size();
    std::string token;
    for (size_t at = 0; at < word.size();) {
      token.assign(at == 0 ? "" : prefix_);
      const size_t kept = token.size();
      token.append(word.substr(at, longest_));
      while (token.size() > kept && !vocabulary_.contains(token)) token.pop_back();
      if (token.size() == kept) {
        ids.resize(first);
        return ids.push_back(unknown_);
      }
      ids.push_back(vocabulary_.at(token));
      at += token.size() - kept;
    }
  }

  [[nodiscard]] std::string bytes_of(const std::string& token) const override {
    return token.starts_with(prefix_) ? token.substr(prefix_.size()) : " " + token;
  }

 private:
  const Vocabulary& vocabulary_;
  std::string prefix_;
  int32_t unknown_;
  int64_t most_characters_;
  size_t longest_ = 0;
};

}  // namespace

std::vector<std::pair<std::string_view, int32_t>> tokens_with_ids(const Part& vocabulary) {
  std::vector<std::pair<std::string_view, int32_t>> tokens;
  tokens.reserve(vocabulary.json->size());
  if (vocabulary.json->is_array()) {
    for (int32_t id = 0; const std::string_view token : scored_tokens(vocabulary)) tokens.emplace_back(token, id++);
    return tokens;
  }
  vocabulary.expect(vocabulary.json->is_object(), "tokens with their ids or their scores");
  for (const auto& [token, id] : vocabulary.json->get_ref<const nlohmann::json::object_t&>())
    tokens.emplace_back(token, Part{&id, vocabulary.name}.id());
  return tokens;
}

size_t first_mark_after_text(std::string_view word) {
  size_t at = 0;
  while (word.substr(at).starts_with(kSpaceMark)) at += kSpaceMark.size();
  return std::min(word.find(kSpaceMark, at), word.size());
}

bool parts_at_space_marks(const Vocabulary& vocabulary) {
  return vocabulary.contains(kSpaceMark) && std::ranges::all_of(vocabulary, [](const auto& entry) {
           return first_mark_after_text(entry.first) == entry.first.size();
         });
}

std::array<int32_t, 256> byte_characters() {
  std::array<int32_t, 256> characters{};
  for (int32_t byte = 0, spare = 256; byte < 256; ++byte)
    characters.at(byte) = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
  return characters;
}

std::unique_ptr<WordModel> read_word_model(const Part& part, const Vocabulary& vocabulary, bool is_byte_level) {
  // Older files name no type.
  const bool has_scores = part.at("vocab").json->is_array();
  const char* unmerged = part.has("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
  const std::string type = part.text("type", has_scores ? "Unigram" : (part.has("merges") ? "BPE" : unmerged));
  if (type == "Unigram" && !is_byte_level) return read_unigram(part, vocabulary);
  part.at("vocab").expect(!has_scores || type == "Unigram", "tokens with their ids");
  if (type == "BPE") return std::make_unique<Bpe>(part, vocabulary, is_byte_level);
  if (type != "WordPiece" || is_byte_level) part.unsupported(is_byte_level ? "byte-level " + type : type);
  return std::make_unique<WordPiece>(part, vocabulary);
}

}  // namespace weft
