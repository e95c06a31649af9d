#include "train/arranging.hpp"

#include <queue>

#include "data/source.hpp"

namespace weft {
namespace {

int64_t length_of(const PlacedRow& placed) { return std::ssize(placed.row.tokens) + std::ssize(placed.row.source); }

/// Gives each row, the longest first, to the emptiest of that many bins. Empty if one would then overflow.
std::vector<size_t> bins_of(const std::vector<PlacedRow>& rows, size_t bins, int64_t room) {
  using Load = std::pair<int64_t, size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (size_t bin = 0; bin < bins; ++bin) loads.emplace(0, bin);
  std::vector<size_t> chosen;
  for (const PlacedRow& row : rows) {
    const auto [load, bin] = loads.top();
    if (load + length_of(row) > room) return {};
    loads.pop();
    loads.emplace(load + length_of(row), chosen.emplace_back(bin));
  }
  return chosen;
}

/// Into few rows of about one length, since a microbatch is as long as its longest.
std::vector<PlacedRow> packed_evenly(std::vector<PlacedRow> rows, int64_t room) {
  int64_t tokens = 0;
  for (const PlacedRow& row : rows) tokens += length_of(row);
  for (auto bins = static_cast<size_t>(ceil_div(tokens, room)); bins < rows.size(); bins += 1 + bins / 16) {
    const std::vector<size_t> chosen = bins_of(rows, bins, room);
    if (chosen.empty()) continue;
    std::vector<PlacedRow> packs(bins);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i < bins) packs[chosen[i]].place = rows[i].place;
      append_packed(std::move(rows[i].row), packs[chosen[i]].row);
    }
    return packs;
  }
  return rows;
}

}  // namespace

std::vector<Microbatch> arrange_rows(std::vector<PlacedRow> rows, const Program& program) {
  constexpr double kLeastLikeness = 0.75;
  const PaddingRules& rules = program.padding;
  std::erase_if(rows, [](const PlacedRow& placed) { return placed.row.tokens.empty(); });
  std::ranges::stable_sort(rows, std::greater(), length_of);
  if (rules.packs) rows = packed_evenly(std::move(rows), rules.row_tokens);
  std::ranges::stable_sort(rows, std::greater(), length_of);

  std::vector<Microbatch> microbatches(program.microbatches);
  auto own = microbatches.begin();
  for (auto left = std::ssize(rows); PlacedRow & row : rows) {
    const bool has_room_later = left-- <= (microbatches.end() - own - 1) * program.micro_batch;
    const bool is_unlike =
        rules.trims && !own->empty() &&
        static_cast<double>(length_of(row)) < kLeastLikeness * static_cast<double>(length_of(own->front()));
    if (count_of(*own) == program.micro_batch || (is_unlike && has_room_later)) ++own;
    own->push_back(std::move(row));
  }
  return microbatches;
}

}  // namespace weft
