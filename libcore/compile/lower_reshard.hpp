#pragma once

#include "graph/ops/rearrange.hpp"
#include "mesh/reshard.hpp"
#include "program/program.hpp"

namespace weft {

/// The instructions of one step of a reshard: its collective, between the copies that bring a tensor's parts into and
/// out of the order that the collective has them in. Only an all-reduce may have its input as its output.
InstructionList lower_reshard(const ReshardStep& step, const Operand& input, const Operand& output, Program& program,
                              PipelineRank& pp_rank);

/// The op has a start for each place along `axes`.
Instruction rearranged(Rearrange op, const Operand& input, const Operand& output, const Axes& axes = {});
Instruction plain_copy(const Operand& input, const Operand& output);

}  // namespace weft
