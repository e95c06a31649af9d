#include "train/held_out.hpp"

#include "base/random.hpp"

namespace weft {

int64_t SampledSource::index_of(int64_t place) const {
  const auto start_of = [&](int64_t stretch) {
    return stretch * (all.rows / taken) + stretch * (all.rows % taken) / taken;
  };
  const auto length = static_cast<uint64_t>(start_of(place + 1) - start_of(place));
  return all.first + start_of(place) + static_cast<int64_t>(fold(hash_name("held out"), place) % length);
}

std::vector<int64_t> indices_of(std::span<const SampledSource> sources) {
  std::vector<int64_t> indices;
  for (const SampledSource& source : sources) {
    for (int64_t place = 0; place < source.taken; ++place) indices.push_back(source.index_of(place));
  }
  return indices;
}

std::vector<SampledSource> sample_sources(const Dataset& rows, int64_t most_rows) {
  constexpr size_t kMostSources = 32;  // each takes at least one run of the program
  std::vector<RowRange> ranges = rows.sources();
  if (ranges.size() > kMostSources) ranges = rows.paths();
  if (ranges.size() > kMostSources) ranges = {{"data.eval", 0, rows.rows()}};
  std::vector<SampledSource> sources;
  for (const RowRange& range : ranges) {
    if (range.rows > 0) sources.push_back({range, range.rows});
  }
  if (most_rows == 0) return sources;
  std::vector<SampledSource*> shortest_first;
  shortest_first.reserve(sources.size());
  for (SampledSource& source : sources) shortest_first.push_back(&source);
  std::ranges::stable_sort(shortest_first, {}, [](const SampledSource* source) { return source->all.rows; });
  for (auto left = std::ssize(sources); SampledSource * source : shortest_first) {
    source->taken = std::clamp<int64_t>(most_rows / left--, 1, source->all.rows);
    most_rows -= source->taken;
  }
  return sources;
}

}  // namespace weft
