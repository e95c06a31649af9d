#include "tokenizer/unigram.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr int32_t kNoToken = -1;
/// A word takes time in proportion to this too.
constexpr size_t kLongestScoredToken = 1024;

/// Finds the tokens that a text starts with.
class PrefixTree {
 public:
  explicit PrefixTree(const Vocabulary& vocabulary) {
    std::vector<std::pair<std::string_view, int32_t>> sorted(vocabulary.begin(), vocabulary.end());
    std::ranges::sort(sorted);
    // Level by level, so that a node's children lie together and end where the next node's start.
    using Range = std::array<size_t, 2>;
    std::vector<Range> level{{0, sorted.size()}};
    for (size_t depth = 0; !level.empty(); ++depth) {
      std::vector<Range> next;
      for (auto [first, end] : level) {
        const bool is_token = first < end && sorted[first].first.size() == depth;
        nodes_.push_back({static_cast<uint32_t>(labels_.size()), is_token ? sorted[first++].second : kNoToken});
        while (first < end) {
          const size_t start = first;
          labels_ += sorted[start].first[depth];
          while (first < end && sorted[first].first[depth] == labels_.back()) ++first;
          next.push_back({start, first});
        }
      }
      level = std::move(next);
    }
    nodes_.push_back({static_cast<uint32_t>(labels_.size()), kNoToken});
  }

  /// Calls visit(bytes, id) for each, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    size_t node = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      node = std::string_view(labels_.data(), nodes_[node + 1].first_child).find(text[at], nodes_[node].first_child);
      if (node == std::string_view::npos) return;
      if (nodes_[node].id != kNoToken) visit(at + 1, nodes_[node].id);
    }
  }

 private:
  struct Node {
    uint32_t first_child;
    int32_t id;
  };

  std::vector<Node> nodes_;
  std::string labels_ = " ";  ///< the byte that leads to each node; the root's is not read
};

class Unigram final : public WordModel {
 public:
  Unigram(const Part& part, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), tree_(vocabulary), unknown_(part.has("unk_id") ? part.at("unk_id").id() : kNoToken) {
    constexpr double kUnknownPenalty = 10;
    for (const nlohmann::json& entry : *part.at("vocab").json) scores_.push_back(entry[1].get<double>());
    part.expect(unknown_ < std::ssize(scores_), "a Unigram whose unk_id is in its vocabulary");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    byte_ids_.fill(kNoToken);
    for (int byte = 0; byte < 256 && part.flag("byte_fallback", false); ++byte)
      byte_ids_.at(byte) = id_of(fmt::format("<0x{:02X}>", byte));
    // Where sums round, what precedes a place decides the ties after it. SentencePiece's own scores are too short to.
    const auto sums_exactly = [](double score) { return std::abs(score) < 128 && std::fmod(score, 0x1p-24) == 0; };
    has_seams_ = std::ranges::all_of(scores_, sums_exactly) && parts_at_space_marks(vocabulary);
  }

  void append(std::string_view word, Ids& ids) const override {
    const std::vector<Step> steps = best_steps(word);
    const auto first = std::ssize(ids);
    for (size_t end = word.size(); end > 0;) {
      size_t start = steps[end].start;
      if (steps[end].id != unknown_) {
        ids.push_back(steps[end].id);
      } else {
        while (start > 0 && steps[start].id == unknown_) start = steps[start].start;
        append_unknown_backwards(word.substr(start, end - start), ids);
      }
      end = start;
    }
    std::reverse(ids.begin() + first, ids.end());
  }

  [[nodiscard]] size_t first_seam(std::string_view word) const override {
    return has_seams_ ? first_mark_after_text(word) : word.size();
  }

  [[nodiscard]] bool weighs_whole_words() const override { return true; }

  [[nodiscard]] std::string bytes_of(const std::string& token) const override {
    if (token.starts_with("<0x")) {
      const auto* found = std::ranges::find(byte_ids_, id_of(token));
      if (found != byte_ids_.end()) return {static_cast<char>(found - byte_ids_.begin())};
    }
    std::string bytes = token;
    for (size_t at = 0; (at = bytes.find(kSpaceMark, at)) != std::string::npos;)
      bytes.replace(at, kSpaceMark.size(), " ");
    return bytes;
  }

 private:
  /// The last token of the best spelling that ends at some byte.
  struct Step {
    static constexpr uint32_t kUnreached = UINT32_MAX;
    double sum = 0;
    uint32_t start = kUnreached;
    int32_t id = kNoToken;
  };

  [[nodiscard]] int32_t id_of(std::string_view token) const {
    const auto found = vocabulary_.find(token);
    return found == vocabulary_.end() ? kNoToken : found->second;
  }

  /// Among equal sums, the longest last token wins.
  [[nodiscard]] std::vector<Step> best_steps(std::string_view word) const {
    std::vector<Step> steps(word.size() + 1);
    for (size_t next = 0; next < word.size();) {
      const size_t at = next;
      next_character(word, next);
      const auto offer = [&](size_t end, int32_t id, double score) {
        const double sum = steps[at].sum + score;
        if (steps[end].start == Step::kUnreached || sum > steps[end].sum)
          steps[end] = {sum, static_cast<uint32_t>(at), id};
      };
      bool is_known = false;
      tree_.for_each_prefix(word.substr(at), [&](size_t bytes, int32_t id) {
        offer(at + bytes, id, scores_[id]);
        is_known = is_known || at + bytes == next;
      });
      if (!is_known) offer(next, unknown_, unknown_score_);
    }
    return steps;
  }

  /// Unknown characters in a row are one token, unless all their bytes have tokens.
  void append_unknown_backwards(std::string_view run, Ids& ids) const {
    if (const int32_t id = id_of(run); id != kNoToken) return ids.push_back(id);
    if (std::ranges::none_of(run, [&](unsigned char byte) { return byte_ids_.at(byte) == kNoToken; })) {
      for (size_t at = run.size(); at > 0; --at) ids.push_back(byte_ids_.at(static_cast<unsigned char>(run[at - 1])));
      return;
    }
    if (unknown_ == kNoToken)
      refuse("has \"{}\", for which the tokenizer has no token; set model.unk_id in its tokenizer.json", excerpt(run));
    ids.push_back(unknown_);
  }

  const Vocabulary& vocabulary_;
  PrefixTree tree_;
  int32_t unknown_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  std::array<int32_t, 256> byte_ids_{};
  bool has_seams_ = false;
};

}  // namespace

std::vector<std::string_view> scored_tokens(const Part& vocabulary) {
  const nlohmann::json& list = *vocabulary.json;
  vocabulary.expect(list.is_array() && !list.empty() && std::ssize(list) < kMostTokenIds, "a Unigram's list of tokens");
  std::vector<std::string_view> tokens;
  tokens.reserve(list.size());
  for (const nlohmann::json& entry : list) {
    if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_number())
      refuse("{}[{}] must be a token and its score; copy the file again", vocabulary.name, tokens.size());
    if (tokens.emplace_back(entry[0].get_ref<const std::string&>()).size() > kLongestScoredToken)
      vocabulary.unsupported(fmt::format("with a token of over {} bytes", kLongestScoredToken));
  }
  return tokens;
}

std::unique_ptr<WordModel> read_unigram(const Part& part, const Vocabulary& vocabulary) {
  part.at("vocab").expect(part.at("vocab").json->is_array(), "a Unigram's list of tokens");
  return std::make_unique<Unigram>(part, vocabulary);
}

}  // namespace weft
