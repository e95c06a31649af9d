#pragma once

#include <vector>

namespace weft {

/// In order of time, the distinct chunks that each use needs together.
using ChunkUses = std::vector<std::vector<int>>;

/// A chunk's time in a block. All times are indices of uses.
struct Residency {
  int chunk = 0;
  int block = 0;
  int first = 0, last = 0;
  int free_after = -1;  ///< the last use before this residency of its block or of its chunk, if there is one
  int free_before = 0;  ///< the first after it, or the number of uses
};

/// The most chunks that one use needs.
int fewest_blocks(const ChunkUses& uses);

/// Evicts the chunk whose next use is farthest, which gives the fewest residencies that `blocks - spare` blocks allow.
/// The spare ones are always the next to be taken, so that they can be filled or emptied while the others are in use.
/// The residencies come in order of their first uses.
std::vector<Residency> plan_residencies(const ChunkUses& uses, int blocks, int spare);

/// The same, with one block spare where there is any to spare and any eviction.
std::vector<Residency> plan_residencies(const ChunkUses& uses, int blocks);

}  // namespace weft
