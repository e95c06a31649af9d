// The instructions that move a chunk's state about, and step it.
#pragma once

#include "program/plan.hpp"
#include "program/program.hpp"

namespace weft {

/// Makes the chunk's weights whole on this rank. Empty if they always are.
Block fetch_weights(const Chunk& chunk, Program& program, const Stage& stage);

/// Zeroes what the passes will not write of the chunk's whole gradients: the other parameters and, in a block that
/// other chunks have used, the padding.
Block clear_gradients(const Chunk& chunk, const std::vector<bool>& is_written, const Stage& stage);

/// Which of a chunk's stays in a step this is.
struct Turn {
  bool is_first = true;
  bool is_last = true;
  auto operator<=>(const Turn&) const = default;
};

/// Adds what the passes have put in the chunk's whole gradients to the part that this rank keeps. The last turn also
/// sums that over the ranks that keep the same part and adds to the norm, unless other pipeline ranks are among them.
Block flush_gradients(const Chunk& chunk, const ChunkPlan& plan, Turn turn, Program& program, Stage& stage);

/// Sums tied weights' gradients across the pipeline and the totals over all ranks, and then runs AdamW. What is
/// offloaded is stepped by moves at the end of that block, a tile at a time.
void add_update(const Plan& plan, int rank, Program& program);

}  // namespace weft
