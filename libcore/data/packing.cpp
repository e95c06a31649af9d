#include <algorithm>

#include "data/source.hpp"

namespace weft {
namespace {

class PackedRows final : public RowSource {
 public:
  PackedRows(std::vector<std::unique_ptr<RowSource>> sources, int64_t seq_len, bool may_reorder)
      : sources_(std::move(sources)) {
    const size_t most_open = may_reorder ? 64 : 1;
    std::vector<Open> open;
    for (const auto& source : sources_) {
      tokens_ += source->tokens();
      longest_ = std::max(longest_, source->longest());
      for (int64_t index = 0; index < source->rows(); ++index) {
        const RowShape row = source->shape(index);
        if (row.tokens == 0) continue;
        const auto room_left = [&](const Open& own) {
          const int64_t left = own.room - row.tokens;
          return left < 0 || own.awaits_masking != row.awaits_masking ? INT64_MAX : left;
        };
        auto best = std::ranges::min_element(open, {}, room_left);
        if (best == open.end() || room_left(*best) == INT64_MAX) {
          if (open.size() == most_open) open.erase(std::ranges::min_element(open, {}, &Open::room));
          best = open.insert(open.end(), {packs_.size(), seq_len, row.awaits_masking});
          packs_.emplace_back();
        }
        best->room -= row.tokens;
        packs_[best->pack].emplace_back(source.get(), index);
      }
    }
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
    for (int32_t segment = 1; const auto& [source, own] : packs_.at(index)) {
      Row part = source->row(own);
      part.token_types.resize(part.tokens.size());
      for (const auto values : {&Row::tokens, &Row::targets, &Row::token_types})
        (whole.*values).insert((whole.*values).end(), (part.*values).begin(), (part.*values).end());
      whole.segments.resize(whole.tokens.size(), segment++);
      whole.awaits_masking = part.awaits_masking;
    }
    return whole;
  }

 private:
  struct Open {
    size_t pack;
    int64_t room;
    bool awaits_masking;
  };

  std::vector<std::unique_ptr<RowSource>> sources_;
  std::vector<std::vector<std::pair<const RowSource*, int64_t>>> packs_;
  int64_t tokens_ = 0, longest_ = 0;
};

}  // namespace

std::unique_ptr<RowSource> packed(std::vector<std::unique_ptr<RowSource>> sources, int64_t seq_len, bool may_reorder) {
  return std::make_unique<PackedRows>(std::move(sources), seq_len, may_reorder);
}

}  // namespace weft
