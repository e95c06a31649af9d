#include <cmath>

#include "graph/ops/update.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <int N>
__global__ void sum_squares_kernel(const float* x, int64_t elements, double* partial) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x * N;
  double sum = 0;
#pragma unroll 4
  for (int64_t at = thread_index() * N; at < elements; at += stride) {
    const Pack<N> values = load<N>(x + at);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) squares += values[i] * values[i];
    sum += squares;
  }
  sum = across_row(sum, Sum{});
  if (threadIdx.x == 0) partial[blockIdx.x] = sum;
}

struct AdamState {
  float *weights, *firsts, *seconds;
  const float* gradients;
  BFloat16* rounded;
  const double* squared_norm;
  int64_t elements;
};

template <int N>
__global__ void adamw_kernel(AdamState state, const AdamFactors* of_step) {
  const int64_t at = thread_index() * N;
  if (at >= state.elements) return;
  Pack<N> weights = load<N>(state.weights + at);
  Pack<N> means = load<N>(state.firsts + at);
  Pack<N> squares = load<N>(state.seconds + at);
  const Pack<N> gradients = load<N>(state.gradients + at);
  const auto norm = static_cast<float>(sqrt(*state.squared_norm));
  const AdamFactors factors = *of_step;
  if (!(norm <= FLT_MAX)) return;
  const float clipped = factors.clip > 0 ? fminf(1, factors.clip / (norm + 1e-6F)) : 1;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float gradient = gradients[i] * clipped;
    means[i] = means[i] * factors.beta1 + gradient * factors.rest1;
    squares[i] = squares[i] * factors.beta2 + gradient * gradient * factors.rest2;
    weights[i] =
        weights[i] * factors.kept - factors.rate * means[i] / (sqrtf(squares[i]) * factors.unbias + factors.eps);
  }
  store(weights, state.weights + at);
  store(means, state.firsts + at);
  store(squares, state.seconds + at);
  if (state.rounded != nullptr) store(weights, state.rounded + at);
}

/// The numbers travel as its argument, so the host has no buffer to keep until they have arrived.
__global__ void write_scalars_kernel(DeviceScalars scalars, DeviceScalars* out) {
  if (threadIdx.x == 0) *out = scalars;
}

}  // namespace

void write_scalars(const Queue& queue, const StepScalars& scalars) {
  const DeviceScalars all{scalars.seed, scalars.step, scalars.loss_scale, adam_factors(scalars, false),
                          adam_factors(scalars, true)};
  launch(queue, write_scalars_kernel, 1, dim3(kWarp), all, queue.scalars);
}

void sum_squares(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.inputs[0].type.elements();
  const int64_t blocks = call.workspace.type.bytes() / size_of(DType::kF64);
  auto* partial = workspace_of<double>(call, std::max<int64_t>(blocks, 1));
  with_packs_of<float>(call, elements, [&]<int N>(PackOf<float, N>) {
    launch(queue, sum_squares_kernel<N>, blocks, dim3(kThreads), call.inputs[0].data<float>(), elements, partial);
  });
  sum_terms(queue, partial, blocks, 1.0 / call.op_as<SumSquares>().replicas, call.addends[0], call.outputs[0]);
}

void adamw(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<AdamW>();
  const AdamState state{call.outputs[0].data<float>(),
                        call.outputs[1].data<float>(),
                        call.outputs[2].data<float>(),
                        call.inputs[3].data<float>(),
                        op.rounds ? call.outputs[3].data<BFloat16>() : nullptr,
                        call.inputs[4].data<double>(),
                        call.inputs[0].type.elements()};
  with_packs_of<float>(call, state.elements, [&]<int N>(PackOf<float, N>) {
    launch_for(queue, adamw_kernel<N>, state.elements / N, state,
               op.decays ? &queue.scalars->decaying : &queue.scalars->plain);
  });
}

}  // namespace weft::cuda
