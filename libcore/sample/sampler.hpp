#pragma once

#include <functional>
#include <span>

#include "sample/trained_model.hpp"

namespace weft {

struct SamplingOptions {
  int64_t tokens = 0;
  double temperature = 1;  ///< 0 always takes the likeliest token
  int64_t top_k = 0;       ///< 0 for all
  double top_p = 1;        ///< of those, the fewest likeliest that have this share of the probability
  uint64_t seed = 0;
  int threads = 1;
};

/// Picks from `logits` with `uniform`, a draw from [0, 1).
int32_t pick_token(std::span<const float> logits, const SamplingOptions& options, double uniform);

/// Continues the prompt with tokens below `choices`, giving each to `emit` as it is drawn, until that returns false.
void sample(const TrainedModel& model, Ids prompt, int64_t choices, const SamplingOptions& options,
            const std::function<bool(int32_t)>& emit);

}  // namespace weft
