#pragma once

#include <map>

#include "program/plan.hpp"
#include "program/program.hpp"

namespace weft {

/// Gives the pipeline rank its totals and the plan's chunks. Returns each parameter's index among its shards.
std::map<int, int> lay_out_state(const Graph& graph, const Plan& plan, int rank, PipelineRank& pp_rank);

}  // namespace weft
