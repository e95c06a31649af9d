#pragma once

#include <map>

#include "program/plan.hpp"
#include "program/program.hpp"

namespace weft {

/// Adds the totals, and the plan's chunks for this pipeline rank, to its stage. Returns each parameter's index among
/// the stage's shards.
std::map<int, int> lay_out_state(const Graph& graph, const Plan& plan, int rank, PipelineRank& pp_rank);

}  // namespace weft
