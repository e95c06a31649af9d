#pragma once

#include "program/program.hpp"

namespace weft {

/// An output that a pass adds to a chunk's whole gradients. It covers some consecutive parameters of the chunk.
struct GradientWrite {
  int at;  ///< the instruction's place in its list
  int output;
  int chunk;
  int first, end;  ///< among the chunk's parameters
};

/// For each of the pipeline rank's lists, in order.
std::vector<std::vector<GradientWrite>> gradient_writes(const PipelineRank& pp_rank);

}  // namespace weft
