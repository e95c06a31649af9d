#include "data/stored_rows.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/text.hpp"
#include "base/threads.hpp"

namespace weft {
namespace {

/// Rows are packed within groups of this many, so that a packed row is found by packing its group again.
constexpr int64_t kGroupRows = 1 << 12;

class StoredRows final : public RowSource {
 public:
  StoredRows(const TokenArray& array, const ExampleLayout& examples, RowLimits limits)
      : array_(array),
        name_(array.layout().file.string()),
        examples_(examples),
        limits_(std::move(limits)),
        count_(array.layout().documents.value()) {
    for (size_t i = 0; i < examples.lengths.size(); ++i)
      tokens_ += std::min(examples.lengths[i], limits_.seq_len) * examples.counts[i];
  }

  void pack(uint64_t identity, bool may_reorder) {
    may_reorder_ = may_reorder;
    pack_ends_ = limits_.index->get(index_key("packs", identity, limits_.seq_len, may_reorder), [&] {
      std::vector<int64_t> ends(ceil_div(count_, kGroupRows));
      on_a_few_threads(ends.size(), [&](size_t group) {
        ends[group] = std::ssize(packs_of(bounds_of_group(static_cast<int64_t>(group))));
      });
      std::partial_sum(ends.begin(), ends.end(), ends.begin());
      return ends;
    });
  }

  [[nodiscard]] int64_t rows() const override { return is_packed() ? pack_ends_.back() : count_; }
  [[nodiscard]] bool has_targets() const override { return examples_.targets > 0; }
  [[nodiscard]] int64_t tokens() const override { return tokens_; }
  [[nodiscard]] int64_t longest() const override { return examples_.lengths.back(); }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool awaits_masking() const override { return false; }
  [[nodiscard]] bool is_packed() const override { return !pack_ends_.empty(); }

  [[nodiscard]] Row row(int64_t index) const override {
    if (!is_packed()) return example(bounds_of(index, 1), 0);
    const int64_t group = std::ranges::upper_bound(pack_ends_, index) - pack_ends_.begin();
    const std::vector<int64_t> bounds = bounds_of_group(group);
    const std::vector<std::vector<int64_t>> packs = packs_of(bounds);
    Row whole;
    for (const int64_t part : packs.at(index - (group == 0 ? 0 : pack_ends_[group - 1])))
      append_packed(example(bounds, part), whole);
    return whole;
  }

 private:
  /// Where each of these rows starts, and then where the last ends.
  [[nodiscard]] std::vector<int64_t> bounds_of(int64_t first, int64_t rows) const {
    constexpr int64_t kWidth = sizeof(int64_t);
    std::vector<int64_t> bounds(rows + 1);
    const int64_t skipped = first == 0 ? 1 : 0;
    const std::string bytes =
        array_.read_bytes(array_.layout().ends_offset + (first - 1 + skipped) * kWidth, (rows + 1 - skipped) * kWidth);
    std::memcpy(&bounds[skipped], bytes.data(), bytes.size());
    if (bounds.front() < 0 || bounds.back() > array_.layout().count ||
        std::ranges::adjacent_find(bounds, std::greater_equal()) != bounds.end())
      refuse("{}: the ends of its rows are out of order; write it again with weft-data tokenize", name_);
    return bounds;
  }

  [[nodiscard]] std::vector<int64_t> bounds_of_group(int64_t group) const {
    return bounds_of(group * kGroupRows, std::min(kGroupRows, count_ - group * kGroupRows));
  }

  [[nodiscard]] int64_t length_of(const std::vector<int64_t>& bounds, int64_t row) const {
    return std::min(bounds[row + 1] - bounds[row], limits_.seq_len);
  }

  [[nodiscard]] std::vector<std::vector<int64_t>> packs_of(const std::vector<int64_t>& bounds) const {
    return pack_shapes(
        std::ssize(bounds) - 1, [&](int64_t row) { return RowShape{length_of(bounds, row), false}; }, limits_.seq_len,
        may_reorder_);
  }

  [[nodiscard]] Row example(const std::vector<int64_t>& bounds, int64_t row) const {
    const int64_t length = length_of(bounds, row);
    Row own{array_.read(bounds[row], length, limits_.vocabulary), {}};
    const std::string flags = array_.read_bytes(examples_.targets_offset + bounds[row], length);
    for (int64_t at = 0; at < length; ++at) own.targets.push_back(flags[at] != 0 ? own.tokens[at] : kNoTarget);
    cut_and_align(own, limits_);
    return own;
  }

  TokenArray array_;
  std::string name_;
  ExampleLayout examples_;
  RowLimits limits_;
  int64_t count_, tokens_ = 0;
  std::vector<int64_t> pack_ends_;  ///< by group; empty unless it packs
  bool may_reorder_ = false;
};

}  // namespace

std::unique_ptr<RowSource> rows_of_token_file(const TokenArray& array, const ExampleLayout& examples, uint64_t identity,
                                              RowPacking packing, const RowLimits& limits,
                                              std::vector<std::string>& notices) {
  const std::string name = array.layout().file.string();
  if (!limits.task.facts().writes_text)
    refuse("{}: holds rows for a model that writes text, and this one does not; give text", name);
  int64_t too_long = 0;
  for (size_t i = 0; i < examples.lengths.size(); ++i)
    too_long += examples.lengths[i] > limits.seq_len ? examples.counts[i] : 0;
  auto rows = std::make_unique<StoredRows>(array, examples, limits);
  if (too_long > 0)
    notices.push_back(fmt::format("{}: {} of {} are longer than data.seq_len = {}, and are cut to it", name,
                                  with_commas(too_long), counted(rows->rows(), "row"), limits.seq_len));
  if (packing != RowPacking::kNone) rows->pack(identity, packing == RowPacking::kTight);
  return rows;
}

}  // namespace weft
