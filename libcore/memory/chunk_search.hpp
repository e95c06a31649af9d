// How parameters are grouped into chunks, and how many blocks the chunks share. Sizes are in elements.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/words.hpp"
#include "memory/eviction.hpp"

namespace weft {

/// Weights and gradients each have a pool of their own, since their dtypes and lifetimes differ. These index both.
inline constexpr size_t kWeightPool = 0;
inline constexpr size_t kGradientPool = 1;
template <class T>
using ByPool = std::array<T, 2>;

/// A parameter that has no private chunk.
struct ChunkItem {
  int64_t size = 0;
  int kind = 0;  ///< a chunk's items are of one kind
  ByPool<bool> is_pooled = {true, true};
};

struct ChunkProblem {
  std::vector<ChunkItem> items;
  std::vector<ByPool<ChunkUses>> passes = {};  ///< the items whose weights each op reads, and whose gradients it writes
  std::vector<int> order = {};                 ///< of those passes in a step
  int64_t multiple = 1;                        ///< chunks are padded to this
  ByPool<int64_t> element_bytes = {4, 4};
};

inline constexpr double kMostAllocateFactor = 100;

enum class ChunkMethod : uint8_t { kMinWaste, kSimple, kOptimal };
inline Words words_of(ChunkMethod /*any*/) { return {"min-waste", "simple", "optimal"}; }

struct ChunkSearch {
  ChunkMethod method = ChunkMethod::kMinWaste;
  int64_t split_number = 10;  ///< these two are simple's
  double allocate_factor = 0.6;
  int64_t pool_bytes = INT64_MAX;           ///< optimal's limit; where no pool is within it, it takes the smallest
  std::optional<int64_t> most_blocks = {};  ///< in each pool, unless one op needs more
};

struct Packing {
  std::vector<std::vector<int>> groups;
  std::vector<int64_t> sizes;  ///< of their chunks, padded
  int64_t block_size = 0;
  ByPool<int> blocks = {};
};

Packing search_chunks(const ChunkProblem& problem, const ChunkSearch& search);

/// The whole sizes of all the chunks that enter a pool in a step.
int64_t bytes_moved(const ChunkProblem& problem, const Packing& packing, size_t pool);

/// Items that are each used alone: in order in a forward pass, and then the other way in a backward one.
ChunkProblem chain_of(const std::vector<int64_t>& sizes, int64_t multiple);

}  // namespace weft
