#include "memory/chunk_search.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "base/tensor_type.hpp"

namespace weft {
namespace {

using Groups = std::vector<std::vector<int>>;

Packing padded(const ChunkProblem& problem, Groups groups) {
  Packing packing{std::move(groups), {}};
  for (const std::vector<int>& group : packing.groups) {
    int64_t size = 0;
    for (const int item : group) size += problem.items[item].size;
    packing.sizes.push_back(round_up(size, problem.multiple));
    packing.block_size = std::max(packing.block_size, packing.sizes.back());
  }
  return packing;
}

/// One pool's view of a packing.
class PoolUses {
 public:
  PoolUses(const ChunkProblem& problem, const Packing& packing, size_t pool, std::span<const int> order)
      : sizes_(packing.sizes), element_bytes_(problem.element_bytes.at(pool)) {
    std::vector<int> chunk_of(problem.items.size(), -1);
    for (int chunk = 0; chunk < count_of(packing.groups); ++chunk) {
      if (!problem.items[packing.groups[chunk].front()].is_pooled.at(pool)) continue;
      ++chunks;
      block_bytes = std::max(block_bytes, sizes_[chunk] * element_bytes_);
      for (const int item : packing.groups[chunk]) chunk_of[item] = chunk;
    }
    std::vector<ChunkUses> passes;
    for (const ByPool<ChunkUses>& pass : problem.passes) {
      passes.push_back(in_chunks(pass.at(pool), chunk_of));
      fewest = std::max(fewest, fewest_blocks(passes.back()));
      usual = std::max(usual, std::min(chunks, most_alive(passes.back()) + 1));
    }
    for (const int pass : order) uses_.insert(uses_.end(), passes[pass].begin(), passes[pass].end());
  }

  /// The nearest number of blocks that works.
  [[nodiscard]] int workable(int64_t blocks, const ChunkSearch& search) const {
    return static_cast<int>(std::max<int64_t>(fewest, std::min(blocks, search.most_blocks.value_or(blocks))));
  }

  int64_t moved(int blocks) {
    const auto [entry, is_new] = moved_.try_emplace(blocks, 0);
    for (const Residency& residency : is_new ? plan_residencies(uses_, blocks) : std::vector<Residency>{})
      entry->second += sizes_[residency.chunk] * element_bytes_;
    return entry->second;
  }

  int chunks = 0;
  int fewest = 0;
  int usual = 0;  ///< enough that no chunk enters twice in a pass, and one spare
  int64_t block_bytes = 0;

 private:
  static ChunkUses in_chunks(const ChunkUses& of_items, const std::vector<int>& chunk_of) {
    ChunkUses uses;
    for (const std::vector<int>& items : of_items) {
      std::vector<int> use;
      for (const int item : items) {
        if (chunk_of[item] >= 0 && std::ranges::count(use, chunk_of[item]) == 0) use.push_back(chunk_of[item]);
      }
      if (!use.empty() && (uses.empty() || uses.back() != use)) uses.push_back(std::move(use));
    }
    return uses;
  }

  static int most_alive(const ChunkUses& uses) {
    std::map<int, size_t> last;
    for (size_t time = 0; time < uses.size(); ++time) {
      for (const int chunk : uses[time]) last[chunk] = time;
    }
    std::set<int> alive;
    int most = 0;
    for (size_t time = 0; time < uses.size(); ++time) {
      alive.insert(uses[time].begin(), uses[time].end());
      most = std::max(most, count_of(alive));
      std::erase_if(alive, [&](int chunk) { return last[chunk] == time; });
    }
    return most;
  }

  std::vector<int64_t> sizes_;
  int64_t element_bytes_;
  ChunkUses uses_;
  std::map<int, int64_t> moved_;
};

/// Packs the items in order, each into its kind's latest chunk or else a new one. Raises `capacity` to the least that
/// would pack them otherwise, or to INT64_MAX.
Groups next_fit(const ChunkProblem& problem, int64_t& capacity) {
  Groups groups;
  std::map<int, std::pair<size_t, int64_t>> open;  // each kind's chunk, and its size
  int64_t next = INT64_MAX;
  for (int index = 0; index < count_of(problem.items); ++index) {
    const ChunkItem& item = problem.items[index];
    const auto [entry, is_new] = open.try_emplace(item.kind);
    auto& [group, size] = entry->second;
    if (is_new || size + item.size > capacity) {
      if (!is_new) next = std::min(next, size + item.size);
      entry->second = {groups.size(), 0};
      groups.emplace_back();
    }
    groups[group].push_back(index);
    size += item.size;
  }
  capacity = next;
  return groups;
}

/// Visits the distinct packings for capacities from `least` to `most`, but skips those within 1 / `fineness` of the
/// last.
template <class Visit>
void for_each_packing(const ChunkProblem& problem, int64_t least, int64_t most, int64_t fineness, const Visit& visit) {
  for (int64_t capacity = std::max(least, std::ranges::max(problem.items, {}, &ChunkItem::size).size);
       capacity <= most && capacity < INT64_MAX;) {
    const int64_t coarse = capacity + capacity / fineness;
    visit(padded(problem, next_fit(problem, capacity)));
    capacity = std::max(capacity, coarse);
  }
}

Packing with_usual_blocks(const ChunkProblem& problem, const ChunkSearch& search, Packing packing) {
  for (const size_t pool : {kWeightPool, kGradientPool}) {
    const PoolUses uses(problem, packing, pool, {});
    packing.blocks.at(pool) = uses.workable(uses.usual, search);
  }
  return packing;
}

Packing simple(const ChunkProblem& problem, const ChunkSearch& search) {
  const int64_t items = count_of(problem.items);
  const int64_t splits = std::min(items, search.split_number);
  Groups groups;
  for (int64_t split = 0, item = 0; split < splits; ++split) {
    std::map<int, size_t> group_of_kind;
    for (const int64_t end = item + items / splits + (split < items % splits ? 1 : 0); item < end; ++item) {
      const auto [entry, is_new] = group_of_kind.try_emplace(problem.items[item].kind, groups.size());
      if (is_new) groups.emplace_back();
      groups[entry->second].push_back(static_cast<int>(item));
    }
  }
  Packing packing = with_usual_blocks(problem, search, padded(problem, std::move(groups)));
  const PoolUses weights(problem, packing, kWeightPool, {});
  // 25 * 0.28 is a hair above 7 in binary.
  const auto wanted = static_cast<int64_t>(std::ceil(weights.chunks * search.allocate_factor * (1 - 1e-12)));
  packing.blocks[kWeightPool] = weights.workable(wanted, search);
  return packing;
}

Packing least_waste(const ChunkProblem& problem, const ChunkSearch& search) {
  constexpr int64_t kEfficientChunk = int64_t{1} << 23;
  constexpr int64_t kFewestChunks = 64;  // at the least capacity; or a small model's pool would be most of it
  int64_t total = 0;
  for (const ChunkItem& item : problem.items) total += item.size;
  const int64_t least = std::max(std::ranges::max(problem.items, {}, &ChunkItem::size).size,
                                 std::min(kEfficientChunk, total / kFewestChunks));
  std::optional<Packing> best;
  const auto room = [](const Packing& packing) { return packing.block_size * count_of(packing.groups); };
  for_each_packing(problem, least, 3 * least, 1024, [&](Packing packing) {
    if (!best || room(packing) < room(*best)) best = std::move(packing);
  });
  return with_usual_blocks(problem, search, best.value());
}

Packing least_traffic(const ChunkProblem& problem, const ChunkSearch& search) {
  constexpr size_t kPlayedPasses = 64;  // from the middle of a long step, which repeats itself
  constexpr int kTriedCounts = 12;
  const size_t played = std::min(problem.order.size(), kPlayedPasses);
  const auto order = std::span(problem.order).subspan((problem.order.size() - played) / 2, played);
  Packing best;
  std::optional<std::tuple<int64_t, int64_t, int, int64_t>> best_score;
  for_each_packing(problem, 0, INT64_MAX, 32, [&](Packing packing) {
    PoolUses weights(problem, packing, kWeightPool, order);
    PoolUses gradients(problem, packing, kGradientPool, order);
    const auto affordable = [&](const PoolUses& own, int64_t taken) {
      const int64_t blocks = (search.pool_bytes - taken) / std::max<int64_t>(1, own.block_bytes);
      return own.workable(std::min<int64_t>(own.chunks, blocks), search);
    };
    const auto consider = [&](int weight_blocks, int gradient_blocks) {
      const int64_t bytes = weight_blocks * weights.block_bytes + gradient_blocks * gradients.block_bytes;
      const int64_t excess = std::max<int64_t>(0, bytes - search.pool_bytes);
      if (best_score && excess > std::get<0>(*best_score)) return;
      const int stalls = (weight_blocks < weights.usual ? 1 : 0) + (gradient_blocks < gradients.usual ? 1 : 0);
      const std::tuple score(excess, weights.moved(weight_blocks) + gradients.moved(gradient_blocks), stalls, bytes);
      if (best_score && score >= *best_score) return;
      best_score = score;
      packing.blocks = {weight_blocks, gradient_blocks};
      best = packing;
    };
    std::set<int> counts{affordable(gradients, weights.chunks * weights.block_bytes),
                         affordable(gradients, weights.fewest * weights.block_bytes)};
    for (int blocks = gradients.fewest; blocks <= std::min(gradients.chunks, gradients.fewest + kTriedCounts); ++blocks)
      counts.insert(gradients.workable(blocks, search));
    for (const int blocks : counts) consider(affordable(weights, blocks * gradients.block_bytes), blocks);
  });
  return best;
}

}  // namespace

Packing search_chunks(const ChunkProblem& problem, const ChunkSearch& search) {
  if (problem.items.empty()) return {};
  if (search.method == ChunkMethod::kSimple) return simple(problem, search);
  const bool has_pool = std::ranges::any_of(problem.items, [](const ChunkItem& item) {
    return item.is_pooled[kWeightPool] || item.is_pooled[kGradientPool];
  });
  return search.method == ChunkMethod::kOptimal && has_pool ? least_traffic(problem, search)
                                                            : least_waste(problem, search);
}

int64_t bytes_moved(const ChunkProblem& problem, const Packing& packing, size_t pool) {
  return PoolUses(problem, packing, pool, problem.order).moved(packing.blocks.at(pool));
}

ChunkProblem chain_of(const std::vector<int64_t>& sizes, int64_t multiple) {
  ChunkProblem problem{{}, {{}, {}}, {0, 1}, multiple};
  ChunkUses& forward = problem.passes[0][kWeightPool];
  for (const int64_t size : sizes) {
    forward.push_back({count_of(problem.items)});
    problem.items.push_back({size});
  }
  problem.passes[1].fill({forward.rbegin(), forward.rend()});
  return problem;
}

}  // namespace weft
