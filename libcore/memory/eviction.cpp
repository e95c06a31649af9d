#include "memory/eviction.hpp"

#include <algorithm>
#include <climits>
#include <deque>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace weft {
namespace {

/// For each chunk, its uses from the last to the first.
std::vector<std::vector<int>> uses_by_chunk(const ChunkUses& uses) {
  std::vector<std::vector<int>> by_chunk;
  for (int time = count_of(uses) - 1; time >= 0; --time) {
    for (const int chunk : uses[time]) {
      if (chunk >= count_of(by_chunk)) by_chunk.resize(chunk + 1);
      by_chunk[chunk].push_back(time);
    }
  }
  return by_chunk;
}

void link_residencies(std::vector<Residency>& residencies, int blocks, int chunks) {
  std::vector<Residency*> latest(blocks + chunks);
  for (Residency& residency : residencies) {
    for (const int thing : {residency.block, blocks + residency.chunk}) {
      if (Residency* before = std::exchange(latest[thing], &residency)) {
        before->free_before = std::min(before->free_before, residency.first);
        residency.free_after = std::max(residency.free_after, before->last);
      }
    }
  }
}

}  // namespace

int fewest_blocks(const ChunkUses& uses) {
  int most = 0;
  for (const std::vector<int>& use : uses) most = std::max(most, count_of(use));
  return most;
}

std::vector<Residency> plan_residencies(const ChunkUses& uses, int blocks, int spare) {
  if (blocks - spare < fewest_blocks(uses)) fail("an op needs more chunks together than the pool has blocks");
  std::vector<std::vector<int>> coming = uses_by_chunk(uses);
  std::deque<int> free;
  for (int block = 0; block < blocks; ++block) free.push_back(block);
  std::vector<Residency> residencies;
  std::vector<int> residency_of(coming.size(), -1);
  std::set<std::pair<int, int>> by_next_use;  // of the chunks that have blocks, less those in use now
  for (int time = 0; time < count_of(uses); ++time) {
    for (const int chunk : uses[time]) by_next_use.erase({time, chunk});
    for (const int chunk : uses[time]) {
      if (residency_of[chunk] >= 0) continue;
      if (count_of(free) == spare) {
        const int evicted = by_next_use.extract(std::prev(by_next_use.end())).value().second;
        free.push_back(residencies[std::exchange(residency_of[evicted], -1)].block);
      }
      residency_of[chunk] = count_of(residencies);
      residencies.push_back({chunk, free.front(), time, time, -1, count_of(uses)});
      free.pop_front();
    }
    for (const int chunk : uses[time]) {
      residencies[residency_of[chunk]].last = time;
      coming[chunk].pop_back();
      // Of those that are never used again, the one that has been idle longest goes first.
      by_next_use.emplace(coming[chunk].empty() ? INT_MAX - time : coming[chunk].back(), chunk);
    }
  }
  link_residencies(residencies, blocks, count_of(coming));
  return residencies;
}

std::vector<Residency> plan_residencies(const ChunkUses& uses, int blocks) {
  const auto chunks = std::ranges::count_if(uses_by_chunk(uses), [](const auto& own) { return !own.empty(); });
  return plan_residencies(uses, blocks, blocks > fewest_blocks(uses) && blocks < chunks ? 1 : 0);
}

}  // namespace weft
