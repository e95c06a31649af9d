// The instructions that move a chunk's weights and gradients about.
#pragma once

#include "program/plan.hpp"
#include "program/program.hpp"

namespace weft {

/// Makes the chunk's weights whole on this rank, unless they always are, and rounds those that it keeps in fp8.
InstructionList fetch_weights(const Chunk& chunk, Program& program, const PipelineRank& pp_rank);

/// Zeroes what the passes will not write of the chunk's whole gradients: the other parameters and, in a block that
/// other chunks have used, the padding.
InstructionList clear_gradients(const Chunk& chunk, const std::vector<bool>& is_written, const Program& program,
                                const PipelineRank& pp_rank);

/// Which of a chunk's residencies in a step this is.
struct Accumulation {
  bool is_first = true;
  bool is_last = true;
  auto operator<=>(const Accumulation&) const = default;
};

/// Adds what the passes have put in the chunk's whole gradients to the part that this rank keeps. The last flush also
/// sums that over the ranks that keep the same part and adds to the norm, unless other pipeline ranks are among them.
InstructionList flush_gradients(const Chunk& chunk, const ChunkPlan& plan, Accumulation accumulation, Program& program,
                                PipelineRank& pp_rank);

/// Sums `gradient`, a part that is already summed over the chunk's shards, over the ranks that keep the same part, and
/// adds it to the norm.
void complete_gradients(const Chunk& chunk, const ChunkPlan& plan, const Operand& gradient, Program& program,
                        const PipelineRank& pp_rank, InstructionList& list);

}  // namespace weft
