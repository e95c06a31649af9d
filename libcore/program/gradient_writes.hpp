#pragma once

#include "program/program.hpp"

namespace weft {

/// An output that a pass adds to a chunk's whole gradients. It covers some consecutive parameters of the chunk.
struct GradientWrite {
  int at;  ///< the instruction's place in its block
  int output;
  int chunk;
  int first, end;  ///< among the chunk's parameters
};

/// For each of the stage's blocks, in order.
std::vector<std::vector<GradientWrite>> gradient_writes(const Stage& stage);

}  // namespace weft
