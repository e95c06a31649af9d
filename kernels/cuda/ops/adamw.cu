#include <cfloat>
#include <cmath>

#include "kernels/cuda/thread.cuh"
#include "optimizer/adamw.hpp"

namespace weft::cuda {
namespace {

struct AdamState {
  float *weights, *firsts, *seconds;
  const float* gradients;
  BFloat16* rounded;
  const double* squared_norm;
  int64_t elements;
};

/// 1 - beta and log(beta) are taken in double precision, since beta is close to 1.
struct AdamFactors {
  float beta1, rest1, log_beta1, beta2, rest2, log_beta2, eps, weight_decay, clip;
};

template <int N>
__global__ void adamw_kernel(AdamState state, AdamFactors factors, const DeviceScalars* scalars) {
  const int64_t at = thread_index() * N;
  if (at >= state.elements) return;
  Pack<N> weights = load<N>(state.weights + at);
  Pack<N> means = load<N>(state.firsts + at);
  Pack<N> squares = load<N>(state.seconds + at);
  const Pack<N> gradients = load<N>(state.gradients + at);
  const auto norm = static_cast<float>(sqrt(*state.squared_norm));
  if (!(norm <= FLT_MAX)) return;

  const float clipped = clip_factor(norm, factors.clip);
  const float kept = 1 - scalars->lr * factors.weight_decay;
  const float rate = scalars->lr / -expm1f(scalars->updates * factors.log_beta1);
  const float unbias = 1 / sqrtf(-expm1f(scalars->updates * factors.log_beta2));
  for (int i = 0; i < N; ++i) {
    const float gradient = gradients[i] * clipped;
    means[i] = means[i] * factors.beta1 + gradient * factors.rest1;
    squares[i] = squares[i] * factors.beta2 + gradient * gradient * factors.rest2;
    weights[i] = weights[i] * kept - rate * means[i] / (sqrtf(squares[i]) * unbias + factors.eps);
  }
  store(weights, state.weights + at);
  store(means, state.firsts + at);
  store(squares, state.seconds + at);
  if (state.rounded != nullptr) store(weights, state.rounded + at);
}

}  // namespace

void adamw(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<AdamW>();
  const OptimizerOptions& own = op.options;
  const auto narrowed = [](auto... values) { return AdamFactors{static_cast<float>(values)...}; };
  const AdamFactors factors = narrowed(own.beta1, 1 - own.beta1, std::log(own.beta1), own.beta2, 1 - own.beta2,
                                       std::log(own.beta2), own.eps, own.weight_decay, own.clip);
  const AdamState state{call.outputs[0].data<float>(),
                        call.outputs[1].data<float>(),
                        call.outputs[2].data<float>(),
                        call.inputs[3].data<float>(),
                        op.rounds ? call.outputs[3].data<BFloat16>() : nullptr,
                        call.inputs[4].data<double>(),
                        call.inputs[0].type.elements()};
  with_packs_of<float>(call, state.elements, [&]<int N>(PackOf<float, N>) {
    launch_for(queue, adamw_kernel<N>, state.elements / N, state, factors, queue.scalars);
  });
}

KernelList adamw_kernels() { return {{AdamW::kName, adamw}}; }

}  // namespace weft::cuda
