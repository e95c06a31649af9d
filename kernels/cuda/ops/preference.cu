#include "graph/ops/preference.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct Pairs {
  const int32_t* segments;
  const float *losses, *reference_losses;
  int64_t tokens;
  double beta;
  float gradient_weight;
};

struct Earliest {
  __device__ int64_t operator()(int64_t a, int64_t b) const { return least(a, b); }
};

/// A warp takes a token, and has work only if a pair starts there. `terms` has a row for each of the three sums.
__global__ void preference_loss_kernel(Pairs pairs, double* terms, float* gradient) {
  const int64_t first = thread_index() / kWarp;
  if (first >= pairs.tokens) return;
  const bool is_start = starts_pair(pairs.segments, first);
  int64_t end = is_start ? INT64_MAX : first;
  for (int64_t token = first + 1 + lane_index(); end == INT64_MAX; token += kWarp)
    end = across_lanes(token >= pairs.tokens || starts_pair(pairs.segments, token) ? token : INT64_MAX, Earliest{});
  double margin = 0;
  for (int64_t token = first + lane_index(); token < end; token += kWarp)
    margin += side_of(pairs.segments[token]) * (double{pairs.reference_losses[token]} - pairs.losses[token]);
  if (is_start) margin = pairs.beta * across_lanes(margin, Sum{});
  if (lane_index() == 0) {
    terms[first] = is_start ? preference_loss_at(margin) : 0;
    terms[pairs.tokens + first] = margin;
    terms[2 * pairs.tokens + first] = margin > 0 ? 1 : 0;
    if (gradient != nullptr && pairs.segments[first] == 0) gradient[first] = 0;
  }
  const auto slope = static_cast<float>(pairs.gradient_weight * pairs.beta / (1 + exp(margin)));
  for (int64_t token = first + lane_index(); token < end && gradient != nullptr; token += kWarp) {
    if (const int side = side_of(pairs.segments[token]); side != 0) gradient[token] = slope * static_cast<float>(side);
  }
}

}  // namespace

void preference_loss(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<PreferenceLoss>();
  const int64_t tokens = call.inputs[0].type.elements();
  auto* terms = workspace_of<double>(call, PreferenceLoss::kSums * tokens);
  const Pairs pairs{call.inputs[0].data<int32_t>(),
                    call.inputs[1].data<float>(),
                    call.inputs[2].data<float>(),
                    tokens,
                    op.beta,
                    op.gradient_weight};
  launch_for(queue, preference_loss_kernel, tokens * kWarp, pairs, terms,
             op.gradient_weight != 0 ? call.outputs.back().data<float>() : nullptr);
  for (int sum = 0; sum < PreferenceLoss::kSums; ++sum)
    sum_terms(queue, terms + sum * tokens, tokens, 1, call.addends[sum], call.outputs[sum]);
}

KernelList preference_kernels() { return {{PreferenceLoss::kName, preference_loss}}; }

}  // namespace weft::cuda
