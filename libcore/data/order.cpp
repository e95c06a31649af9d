#include "data/order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"

namespace weft {
namespace {

/// Of `count` turns, those that go to a share in units of 2^-32, when they are spread as evenly as can be.
int64_t turns_within(int64_t count, uint64_t share) {
  const auto turns = static_cast<uint64_t>(count);
  return static_cast<int64_t>((turns >> 32) * share + (((turns & UINT32_MAX) * share + (uint64_t{1} << 31)) >> 32));
}

/// For each source, its share of the turns that those before it leave.
std::vector<uint64_t> shares_of(const std::vector<SourcePlace>& sources) {
  std::vector<uint64_t> shares;
  for (auto own = sources.begin(); own != sources.end(); ++own) {
    const double left = std::accumulate(own, sources.end(), 0.0,
                                        [](double sum, const SourcePlace& other) { return sum + other.weight; });
    shares.push_back(left > 0 ? std::llround(own->weight / left * 0x1p32) : 0);
  }
  return shares;
}

/// Leaves each source the rest of the pool's epoch.
void unpool(DataPlace& place) {
  int64_t all = 0;
  for (SourcePlace& source : place.sources) source.pool_first = std::exchange(all, all + source.rows);
  for (SourcePlace& source : place.sources) {
    source.pool_rows = all;
    source.pool_next = place.taken;
    source.pool_end = (place.taken + all - 1) / all * all;
  }
}

/// With another data.seq_len the same text is other rows, and the run stays as far through it.
int64_t rescaled(int64_t taken, int64_t rows, int64_t new_rows) {
  return rows == new_rows || rows == 0
             ? taken
             : std::llround(static_cast<double>(taken) / static_cast<double>(rows) * static_cast<double>(new_rows));
}

int64_t rows_in(const DataPlace& place) {
  return std::accumulate(place.sources.begin(), place.sources.end(), int64_t{0},
                         [](int64_t sum, const SourcePlace& own) { return sum + own.rows; });
}

}  // namespace

int64_t row_in_order(int64_t taken, int64_t rows, uint64_t seed, bool shuffle) {
  return shuffle ? permuted_index(fold(fold(seed, hash_name("rows")), taken / rows), taken % rows, rows) : taken % rows;
}

DataPlace place_after(const std::vector<RowRange>& paths, const std::vector<double>& weights, int64_t taken) {
  DataPlace place{weights.empty(), taken};
  for (size_t i = 0; i < paths.size(); ++i) {
    const double weight = weights.empty() ? static_cast<double>(paths[i].rows) : weights.at(i);
    if (weight > 0 && paths[i].rows == 0) refuse("{}: has a weight, but no rows; remove it", paths[i].name);
    place.sources.push_back({paths[i].checksum, paths[i].rows, weight, static_cast<int64_t>(i)});
  }
  const std::vector<uint64_t> shares = place.is_pooled ? std::vector<uint64_t>() : shares_of(place.sources);
  for (size_t i = 0; i < shares.size(); ++i) taken -= place.sources[i].taken = turns_within(taken, shares[i]);
  return place;
}

DataPlace continued(DataPlace saved, const std::vector<RowRange>& paths, const std::vector<double>& weights) {
  DataPlace place = place_after(paths, weights);
  const auto checksum = &SourcePlace::checksum;
  if (saved.is_pooled && place.is_pooled && std::ranges::equal(saved.sources, place.sources, {}, checksum, checksum)) {
    place.taken = rescaled(saved.taken, rows_in(saved), rows_in(place));
    return place;
  }
  if (saved.is_pooled && !saved.sources.empty()) unpool(saved);
  bool is_same_mixture = !saved.is_pooled;
  for (SourcePlace& source : place.sources) {
    const auto known = std::ranges::find(saved.sources, source.checksum, checksum);
    is_same_mixture = is_same_mixture && known != saved.sources.end() && known == saved.sources.begin() &&
                      known->weight == source.weight;
    if (known == saved.sources.end()) continue;
    place.is_pooled = false;
    known->taken = rescaled(known->taken, known->rows, source.rows);
    if (known->rows != source.rows) known->pool_end = 0;
    known->rows = source.rows;
    known->weight = source.weight;
    source = *known;
    saved.sources.erase(known);
  }
  if (place.is_pooled) return place;
  for (SourcePlace& left : saved.sources) {
    is_same_mixture = is_same_mixture && left.weight == 0;
    left.weight = 0;
    place.sources.push_back(left);
  }
  if (is_same_mixture) place.taken = saved.taken;
  return place;
}

RowOrder::RowOrder(DataPlace place, uint64_t seed, bool shuffle)
    : place_(std::move(place)),
      seed_(seed),
      shuffle_(shuffle),
      shares_(place_.is_pooled ? std::vector<uint64_t>() : shares_of(place_.sources)),
      rows_(rows_in(place_)) {}

int64_t RowOrder::next_of(SourcePlace& source) const {
  while (source.pool_next < source.pool_end) {
    const int64_t row = row_in_order(source.pool_next++, source.pool_rows, seed_, shuffle_) - source.pool_first;
    if (row >= 0 && row < source.rows) return row;
  }
  return row_in_order(source.taken++, source.rows, fold(seed_, source.stream), shuffle_);
}

int64_t RowOrder::next() {
  int64_t turn = place_.taken++;
  int64_t first = 0;
  for (size_t i = 0; i < shares_.size(); first += place_.sources[i++].rows) {
    const int64_t own = turns_within(turn, shares_[i]);
    if (turns_within(turn + 1, shares_[i]) > own) return first + next_of(place_.sources[i]);
    turn -= own;
  }
  return row_in_order(turn, rows_, seed_, shuffle_);
}

}  // namespace weft
