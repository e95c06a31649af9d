#include <algorithm>

#include "data/source.hpp"

namespace weft {
namespace {

class PackedRows final : public RowSource {
 public:
  PackedRows(std::vector<std::unique_ptr<RowSource>> sources, int64_t seq_len, bool may_reorder)
      : sources_(std::move(sources)) {
    for (const auto& source : sources_) {
      tokens_ += source->tokens();
      longest_ = std::max(longest_, source->longest());
      starts_.push_back(starts_.back() + source->rows());
    }
    const auto shape_of = [&](int64_t index) {
      const auto [source, own] = place_of(index);
      return source->shape(own);
    };
    packs_ = pack_shapes(starts_.back(), shape_of, seq_len, may_reorder);
  }

  [[nodiscard]] int64_t rows() const override { return std::ssize(packs_); }
  [[nodiscard]] bool has_targets() const override { return std::ranges::any_of(sources_, &RowSource::has_targets); }
  [[nodiscard]] int64_t tokens() const override { return tokens_; }
  [[nodiscard]] int64_t longest() const override { return longest_; }
  [[nodiscard]] const std::string& name() const override { return sources_.front()->name(); }
  [[nodiscard]] bool is_packed() const override { return true; }
  [[nodiscard]] bool awaits_masking() const override {
    return std::ranges::any_of(sources_, &RowSource::awaits_masking);
  }

  [[nodiscard]] Row row(int64_t index) const override {
    Row whole;
    for (const int64_t part : packs_.at(index)) {
      const auto [source, own] = place_of(part);
      append_packed(source->row(own), whole);
    }
    return whole;
  }

 private:
  [[nodiscard]] std::pair<const RowSource*, int64_t> place_of(int64_t index) const {
    const int64_t source = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return {sources_[source].get(), index - starts_[source]};
  }

  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<int64_t> starts_{0};
  std::vector<std::vector<int64_t>> packs_;
  int64_t tokens_ = 0, longest_ = 0;
};

}  // namespace

std::vector<std::vector<int64_t>> pack_shapes(int64_t rows, const std::function<RowShape(int64_t)>& shape_of,
                                              int64_t seq_len, bool may_reorder) {
  struct Open {
    size_t pack;
    int64_t room;
    bool awaits_masking;
  };
  const size_t most_open = may_reorder ? 64 : 1;
  std::vector<Open> open;
  std::vector<std::vector<int64_t>> packs;
  for (int64_t index = 0; index < rows; ++index) {
    const RowShape row = shape_of(index);
    if (row.tokens == 0) continue;
    const auto room_left = [&](const Open& own) {
      const int64_t left = own.room - row.tokens;
      return left < 0 || own.awaits_masking != row.awaits_masking ? INT64_MAX : left;
    };
    auto best = std::ranges::min_element(open, {}, room_left);
    if (best == open.end() || room_left(*best) == INT64_MAX) {
      if (open.size() == most_open) open.erase(std::ranges::min_element(open, {}, &Open::room));
      best = open.insert(open.end(), {packs.size(), seq_len, row.awaits_masking});
      packs.emplace_back();
    }
    best->room -= row.tokens;
    packs[best->pack].push_back(index);
  }
  return packs;
}

void append_packed(Row part, Row& whole) {
  part.token_types.resize(part.tokens.size());
  for (const auto values : {&Row::tokens, &Row::targets, &Row::token_types})
    (whole.*values).insert((whole.*values).end(), (part.*values).begin(), (part.*values).end());
  const int32_t before = whole.segments.empty() ? 0 : whole.segments.back();
  part.segments.resize(part.tokens.size(), 1);
  for (const int32_t segment : part.segments) whole.segments.push_back(before + segment);
  whole.awaits_masking = part.awaits_masking;
}

std::vector<Row> sequences_of(const Row& row) {
  if (row.segments.empty()) return {row};
  std::vector<Row> sequences;
  for (size_t at = 0; at < row.tokens.size(); ++at) {
    if (at == 0 || row.segments[at] != row.segments[at - 1]) sequences.emplace_back();
    for (const auto values : {&Row::tokens, &Row::targets, &Row::token_types})
      (sequences.back().*values).push_back((row.*values).at(at));
  }
  return sequences;
}

std::unique_ptr<RowSource> packed(std::vector<std::unique_ptr<RowSource>> sources, int64_t seq_len, bool may_reorder) {
  return std::make_unique<PackedRows>(std::move(sources), seq_len, may_reorder);
}

}  // namespace weft
