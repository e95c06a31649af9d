#pragma once

#include <functional>
#include <span>

#include "sample/prompt.hpp"
#include "sample/sampling_device.hpp"

namespace weft {

struct SamplingOptions {
  int64_t tokens = 0;
  double temperature = 1;  ///< 0 always takes the likeliest token
  int64_t top_k = 0;       ///< 0 for all
  double top_p = 1;        ///< of those, the fewest likeliest that have this share of the probability
  uint64_t seed = 0;
  std::optional<int64_t> batch = {};  ///< the most prompts at once; without it, what suits the device
};

/// Picks from `logits` with `uniform`, a draw from [0, 1).
int32_t pick_token(std::span<const float> logits, const SamplingOptions& options, double uniform);

/// What is told of the tokens that are drawn. A prompt's row is its place among the prompts.
struct SamplingListener {
  /// Once for each prompt, in their order. The last token may be a stop token.
  std::function<void(int64_t row, const Ids& drawn)> on_end;
  /// As each is drawn.
  std::function<void(int32_t token)> on_token = {};
};

/// Continues each prompt. Its draws depend only on the seed, its row and the token's number.
void sample(const TrainedModel& model, const SamplingDevice& device, std::span<const Prompt> prompts,
            const SamplingOptions& options, const SamplingListener& listener);

}  // namespace weft
