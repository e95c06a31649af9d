// Which attention cuDNN takes. A login node cannot ask the library, so its rules are stated here.
#pragma once

#include <string_view>

#include "graph/ops/attention.hpp"
#include "target/target.hpp"

namespace weft {

/// Why cuDNN would decline it on a GPU of that compute capability; empty if it should take it.
std::string_view cudnn_refusal(const AttentionOptions& options, const TensorType& queries, const Target& target,
                               double capability);

/// Whether any GPU would offer it to cuDNN. Memory is planned by this, so that it is the same on every card.
inline bool suits_cudnn(const AttentionOptions& options, const TensorType& queries, const Target& target) {
  return target.is_gpu() && cudnn_refusal(options, queries, target, kHopper).empty();
}

}  // namespace weft
