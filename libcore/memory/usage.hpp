#pragma once

#include <cstdint>

#include "program/program.hpp"

namespace weft {

/// Where the bytes of one rank go. All but the last add up to its arena.
struct MemoryUse {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;    ///< masters and slots
  int64_t blocks = 0;       ///< that chunks take turns in, and room for their copies
  int64_t activations = 0;  ///< that last from one pass to another, and the pipeline's messages
  int64_t scratch = 0;      ///< within a pass; the batch and constants too
  int64_t offloaded = 0;

  [[nodiscard]] int64_t state() const { return weights + gradients + optimizer + blocks; }
};

MemoryUse memory_use(const PipelineRank& pp_rank);

}  // namespace weft
