#include <cfloat>

#include "kernels/cuda/thread.cuh"
#include "optimizer/muon.hpp"

namespace weft::cuda {
namespace {

template <int N>
__global__ void muon_momentum_kernel(float* means, float* gradients, int64_t elements, const double* squared_norm,
                                     float momentum, float clip) {
  const int64_t at = thread_index() * N;
  const auto norm = static_cast<float>(sqrt(*squared_norm));
  if (at >= elements || !(norm <= FLT_MAX)) return;
  const float share = clip_factor(norm, clip) * (1 - momentum);
  Pack<N> mean = load<N>(means + at);
  Pack<N> gradient = load<N>(gradients + at);
  for (int i = 0; i < N; ++i) {
    const float term = gradient[i] * share;
    mean[i] = mean[i] * momentum + term;
    gradient[i] = mean[i] * momentum + term;
  }
  store(mean, means + at);
  store(gradient, gradients + at);
}

template <class T, int N>
__global__ void muon_normalize_kernel(const float* x, int64_t elements, const double* squares, float least_norm,
                                      T* out) {
  const int64_t at = thread_index() * N;
  if (at >= elements) return;
  const float scale = 1 / fmaxf(static_cast<float>(sqrt(*squares)), least_norm);
  Pack<N> values = load<N>(x + at);
  for (int i = 0; i < N; ++i) values[i] *= scale;
  store(values, out + at);
}

template <class T, int N>
__global__ void muon_polynomial_kernel(const T* gram, const T* square, int64_t side, float a, float b, float c,
                                       T* out) {
  const int64_t at = thread_index() * N;
  if (at >= side * side) return;
  const int64_t to_diagonal = at / side - at % side;
  Pack<N> values = load<N>(gram + at);
  const Pack<N> squared = load<N>(square + at);
  for (int i = 0; i < N; ++i) values[i] = (i == to_diagonal ? a : 0) + b * values[i] + c * squared[i];
  store(values, out + at);
}

template <int N>
__global__ void muon_step_kernel(float* masters, const float* directions, int64_t elements, const double* squared_norm,
                                 float weight_decay, const DeviceScalars* scalars, BFloat16* rounded) {
  const int64_t at = thread_index() * N;
  if (at >= elements || !(static_cast<float>(sqrt(*squared_norm)) <= FLT_MAX)) return;
  Pack<N> weights = load<N>(masters + at);
  const Pack<N> direction = load<N>(directions + at);
  for (int i = 0; i < N; ++i) weights[i] = weights[i] * (1 - scalars->lr * weight_decay) - scalars->lr * direction[i];
  store(weights, masters + at);
  if (rounded != nullptr) store(weights, rounded + at);
}

}  // namespace

void muon_momentum(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<MuonMomentum>();
  const int64_t elements = call.inputs[0].type.elements();
  with_packs_of<float>(call, elements, [&]<int N>(PackOf<float, N>) {
    launch_for(queue, muon_momentum_kernel<N>, elements / N, call.outputs[0].data<float>(),
               call.outputs[1].data<float>(), elements, call.inputs[2].data<double>(), op.momentum, op.clip);
  });
}

void muon_normalize(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.inputs[0].type.elements();
  with_packs(call, call.outputs[0].type.dtype, elements, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, muon_normalize_kernel<T, N>, elements / N, call.inputs[0].data<float>(), elements,
               call.inputs[1].data<double>(), static_cast<float>(MuonNormalize::kLeastNorm), call.outputs[0].data<T>());
  });
}

void muon_polynomial(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<MuonPolynomial>();
  const int64_t side = call.inputs[0].size(0);
  with_packs(call, call.outputs[0].type.dtype, side, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, muon_polynomial_kernel<T, N>, side * side / N, call.inputs[0].data<T>(), call.inputs[1].data<T>(),
               side, op.a, op.b, op.c, call.outputs[0].data<T>());
  });
}

void muon_step(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<MuonStep>();
  const int64_t elements = call.inputs[0].type.elements();
  with_packs_of<float>(call, elements, [&]<int N>(PackOf<float, N>) {
    launch_for(queue, muon_step_kernel<N>, elements / N, call.outputs[0].data<float>(), call.inputs[1].data<float>(),
               elements, call.inputs[2].data<double>(), op.weight_decay, queue.scalars,
               op.rounds ? call.outputs[1].data<BFloat16>() : nullptr);
  });
}

KernelList muon_kernels() {
  return {{MuonMomentum::kName, muon_momentum},
          {MuonNormalize::kName, muon_normalize},
          {MuonPolynomial::kName, muon_polynomial},
          {MuonStep::kName, muon_step}};
}

}  // namespace weft::cuda
