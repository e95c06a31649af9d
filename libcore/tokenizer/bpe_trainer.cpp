#include "tokenizer/bpe_trainer.hpp"

#include <algorithm>
#include <queue>
#include <span>

#include "base/json.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

/// A pair gains occurrences only in the merge that makes the later of its symbols. After that its count only falls, so
/// one that is too rare can be forgotten, and one in the queue is never undervalued.
class MergeLearner {
 public:
  explicit MergeLearner(WordTally tally) {
    size_t bytes = 0;
    for (const auto& [word, count] : tally) bytes += word.size();
    symbols_.reserve(bytes);
    words_.reserve(tally.size());
    for (const auto& [word, count] : tally) {
      words_.push_back({count, static_cast<uint32_t>(symbols_.size()), static_cast<uint32_t>(word.size())});
      for (const unsigned char byte : word) symbols_.push_back(byte);
    }
    tally = WordTally();
    for (uint32_t index = 0; index < words_.size(); ++index) {
      const std::span<int32_t> own = symbols_of(index);
      for (size_t at = 1; at < own.size(); ++at) gain(own[at - 1], own[at], index);
    }
    admit_new_pairs();
  }

  /// Gives the best pair that symbol; nothing if no pair is left.
  std::optional<std::array<int32_t, 2>> merge_best(int32_t symbol) {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      const auto found = pairs_.find(top.key);
      if (found == pairs_.end()) continue;
      if (found->second.count != top.count) {
        queue_.push({found->second.count, top.key});
        continue;
      }
      const std::array pair{static_cast<int32_t>(top.key >> 32U), static_cast<int32_t>(top.key & UINT32_MAX)};
      const std::vector<uint32_t> holders = std::move(found->second.words);
      pairs_.erase(found);
      for (const uint32_t index : holders) merge_in(index, pair, symbol);
      admit_new_pairs();
      return pair;
    }
    return std::nullopt;
  }

 private:
  static constexpr int64_t kFewestOccurrences = 2;

  struct Word {
    int64_t count;
    uint32_t first, size;
  };
  struct Pair {
    int64_t count = 0;
    std::vector<uint32_t> words;  ///< that have had it
  };
  struct Candidate {
    int64_t count;
    uint64_t key;
    bool operator<(const Candidate& other) const {
      return count != other.count ? count < other.count : key > other.key;
    }
  };

  static uint64_t key_of(int32_t left, int32_t right) {
    return (uint64_t{static_cast<uint32_t>(left)} << 32U) | static_cast<uint32_t>(right);
  }

  std::span<int32_t> symbols_of(uint32_t index) {
    return std::span(symbols_).subspan(words_[index].first, words_[index].size);
  }

  void gain(int32_t left, int32_t right, uint32_t index) {
    Pair& pair = new_pairs_[key_of(left, right)];
    pair.count += words_[index].count;
    if (pair.words.empty() || pair.words.back() != index) pair.words.push_back(index);
  }

  void lose(int32_t left, int32_t right, uint32_t index) {
    const auto found = pairs_.find(key_of(left, right));
    if (found == pairs_.end()) return;
    found->second.count -= words_[index].count;
    if (found->second.count < kFewestOccurrences) pairs_.erase(found);
  }

  void admit_new_pairs() {
    for (auto& [key, pair] : new_pairs_) {
      if (pair.count < kFewestOccurrences) continue;
      queue_.push({pair.count, key});
      pair.words.shrink_to_fit();
      pairs_.emplace(key, std::move(pair));
    }
    new_pairs_ = Pairs();  // clear() would go through the buckets of the largest merge each time
  }

  /// From the left, as the encoder does.
  void merge_in(uint32_t index, std::array<int32_t, 2> pair, int32_t symbol) {
    const std::span<int32_t> own = symbols_of(index);
    uint32_t kept = 0;
    for (size_t at = 0; at < own.size(); ++at) {
      const bool merges = at + 1 < own.size() && own[at] == pair[0] && own[at + 1] == pair[1];
      const int32_t next = merges ? symbol : own[at];
      if (kept > 0 && (merges || own[kept - 1] == symbol)) {
        lose(own[kept - 1] == symbol ? pair[1] : own[kept - 1], own[at], index);
        gain(own[kept - 1], next, index);
      }
      own[kept++] = next;
      at += merges ? 1 : 0;
    }
    words_[index].size = kept;
  }

  using Pairs = std::unordered_map<uint64_t, Pair>;

  std::vector<int32_t> symbols_;
  std::vector<Word> words_;
  Pairs pairs_, new_pairs_;
  std::priority_queue<Candidate> queue_;
};

Json as_added_token(const std::string& content) {
  return {{"content", content}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false},    {"normalized", false},  {"special", true}};
}

std::string as_json_text(const std::string& token) { return Json(token).dump(); }

/// The class takes tokenizer.json's rules, whatever the model's type.
Json trained_settings(const std::string& end_of_text) {
  return {{"tokenizer_class", "PreTrainedTokenizerFast"},
          {"eos_token", end_of_text},
          {"model_input_names", Json::array({"input_ids", "attention_mask"})},
          {"clean_up_tokenization_spaces", false}};
}

}  // namespace

std::vector<std::array<int32_t, 2>> learn_merges(WordTally words, int64_t most_merges) {
  MergeLearner learner(std::move(words));
  std::vector<std::array<int32_t, 2>> merges;
  while (std::ssize(merges) < most_merges) {
    const auto pair = learner.merge_best(static_cast<int32_t>(256 + merges.size()));
    if (!pair) break;
    merges.push_back(*pair);
  }
  return merges;
}

bool looks_like_spelled_bytes(std::string_view token) {
  const std::array<int32_t, 256> alphabet = byte_characters();
  size_t characters = 0;
  for (size_t at = 0; at < token.size(); ++characters) {
    if (std::ranges::count(alphabet, next_character(token, at)) == 0) return false;
  }
  return characters == 1 || characters < token.size();
}

std::string_view start_of_trained_tokenizer() {
  return R"({"version": "1.0",
"pre_tokenizer": {"type": "ByteLevel", "use_regex": true, "add_prefix_space": false, "trim_offsets": true},
"decoder": {"type": "ByteLevel", "use_regex": true, "add_prefix_space": false, "trim_offsets": true},
"normalizer": null, "post_processor": null, "truncation": null, "padding": null,
)";
}

/// Written by hand, since an ordered object takes quadratic time. No two merges spell the same: a stretch that ends up
/// as one token has gone through the same merges in every word.
std::string TrainedBpe::tokenizer_json() const {
  std::vector<std::string> symbols;
  for (const int32_t character : byte_characters()) append_character(symbols.emplace_back(), character);
  std::vector<std::string> added;
  std::vector<std::string> vocabulary;
  std::vector<std::string> pairs;
  for (const auto& [left, right] : merges) {
    pairs.push_back(as_json_text(symbols[left] + " " + symbols[right]));
    symbols.push_back(symbols[left] + symbols[right]);
  }
  for (const std::string& token : special_tokens) {
    Json entry{{"id", added.size()}};
    entry.update(as_added_token(token));
    added.push_back(entry.dump());
  }
  symbols.insert(symbols.begin(), special_tokens.begin(), special_tokens.end());
  vocabulary.reserve(symbols.size());
  for (const std::string& token : symbols)
    vocabulary.push_back(fmt::format("{}: {}", as_json_text(token), vocabulary.size()));
  return fmt::format(
      "{}\"added_tokens\": [\n{}],\n\"model\": {{\"type\": \"BPE\",\n\"vocab\": {{\n{}}},\n\"merges\": [\n{}]}}}}\n",
      start_of_trained_tokenizer(), join(added, ",\n"), join(vocabulary, ",\n"), join(pairs, ",\n"));
}

/// With added_tokens_decoder, an older tokenizer's special_tokens_map.json and added_tokens.json are not read.
std::string TrainedBpe::config_json() const {
  Json config = trained_settings(special_tokens.front());
  config["additional_special_tokens"] = std::vector(special_tokens.begin() + 1, special_tokens.end());
  for (size_t id = 0; id < special_tokens.size(); ++id)
    config["added_tokens_decoder"][std::to_string(id)] = as_added_token(special_tokens[id]);
  return config.dump(2) + "\n";
}

bool is_trained_config(const std::string& text) {
  const auto config = nlohmann::json::parse(text, nullptr, false);
  if (!config.contains("added_tokens_decoder") || !config.contains("additional_special_tokens")) return false;
  const nlohmann::json& others = config["additional_special_tokens"];
  if (!config.contains("eos_token") || !config["eos_token"].is_string()) return false;
  TrainedBpe same{{config["eos_token"].get<std::string>()}};
  for (const nlohmann::json& token : others) same.special_tokens.push_back(token.is_string() ? token : "");
  return same.config_json() == text;
}

}  // namespace weft
