#include "sample/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "base/random.hpp"
#include "sample/continuation.hpp"

namespace weft {

int32_t pick_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the model gives logits that are not finite; its weights are unusable");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());
  Ids order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t kept = options.top_k > 0 ? std::min(options.top_k, std::ssize(order)) : std::ssize(order);
  if (kept < std::ssize(order) || options.top_p < 1)
    std::ranges::partial_sort(order, order.begin() + kept, {}, [&](int32_t id) { return std::pair(-logits[id], id); });
  std::vector<double> below(kept);
  double total = 0;
  for (int64_t i = 0; i < kept; ++i)
    below[i] = total += std::exp((logits[order[i]] - *likeliest) / options.temperature);
  total = *std::ranges::lower_bound(below, options.top_p * total);
  return order[std::ranges::upper_bound(below, uniform * total) - below.begin()];
}

void sample(const TrainedModel& model, Ids prompt, int64_t choices, const SamplingOptions& options,
            const std::function<bool(int32_t)>& emit) {
  Continuation continuation(model, std::ssize(prompt) + options.tokens, options.threads);
  std::vector<float> logits(choices);
  for (int64_t drawn = 0; drawn < options.tokens; ++drawn) {
    continuation.next_logits(prompt, logits);
    prompt.push_back(pick_token(logits, options, draw_uniform(options.seed, drawn)));
    if (!emit(prompt.back())) return;
  }
}

}  // namespace weft
