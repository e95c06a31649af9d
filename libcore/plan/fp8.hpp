#pragma once

#include "graph/graph.hpp"
#include "job/job.hpp"

namespace weft {

/// Marks the products of the blocks' linear layers, and their weights. Refuses a model whose blocks do most of their
/// work in other ops.
void multiply_in_fp8(const Job& job, Graph& forward);

}  // namespace weft
