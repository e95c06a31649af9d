#pragma once

#include "optimizer/optimizer.hpp"

namespace weft {

struct MatrixChunk {
  int chunk;
  const MatrixRule* rule;
};

/// Appends to the update what replaces the gradient of each matrix in these chunks by its rule's transform of it.
///
/// Ranks share that work out. Chunks that are laid out alike, as those of different layers are, go in rounds with one
/// for each rank. An all-to-all brings each rank all the parts of its own chunk, and another takes the results back.
/// Ranks that hold the same parts take different chunks, and an all-gather gives each of them the others' results.
void transform_whole_matrices(const std::vector<MatrixChunk>& chunks, Program& program, PipelineRank& pp_rank);

}  // namespace weft
