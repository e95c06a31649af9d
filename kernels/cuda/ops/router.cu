#include "kernels/cuda/thread.cuh"
#include "kernels/routing.hpp"

namespace weft::cuda {
namespace {

/// A warp takes a token.
struct WarpLanes {
  static constexpr int kCount = kWarp;
  static __device__ int index() { return lane_index(); }
  static __device__ float sum(float own) { return across_lanes(own, Sum{}); }
  static __device__ float highest(float own) { return across_lanes(own, Highest{}); }
  static __device__ Candidate best(Candidate own) {
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2)
      own = BetterCandidate()(
          own, {__shfl_xor_sync(kAllLanes, own.score, step), __shfl_xor_sync(kAllLanes, own.expert, step)});
    return own;
  }
};

template <class T>
struct PutGradient {
  T* out;
  __device__ void operator()(int64_t at, float value) const { store(Pack<1>{{value}}, out + at); }
};

__global__ void router_kernel(RouterOperands op) {
  if (const int64_t token = thread_index() / kWarp; token < op.tokens) op.route<WarpLanes>(token);
}

/// A block takes an expert.
__global__ void count_picks_kernel(const int32_t* picks, int64_t count, const double* addend, double* out) {
  int own = 0;
  for (int64_t at = threadIdx.x; at < count; at += blockDim.x)
    own += picks[at] == static_cast<int32_t>(blockIdx.x) ? 1 : 0;
  own = across_row(own, Sum{});
  if (threadIdx.x == 0) out[blockIdx.x] = own + (addend != nullptr ? addend[blockIdx.x] : 0);
}

template <class T>
__global__ void router_grad_kernel(RouterGradOperands op, const DeviceScalars* scalars, T* out) {
  const int64_t token = thread_index() / kWarp;
  if (token < op.tokens) op.differentiate<WarpLanes>(token, scalars->token_scale, PutGradient<T>{out});
}

__global__ void rebalance_kernel(float* state, const double* picks, int64_t experts, const double* squared_gradients,
                                 float bias_rate) {
  if (thread_index() < experts) rebalance_expert(state, picks, experts, thread_index(), *squared_gradients, bias_rate);
}

void router(const Queue& queue, const KernelCall& call) {
  const RouterOperands op(call);
  launch_for(queue, router_kernel, op.tokens * kWarp, op);
  if (op.shares == nullptr) return;
  const int64_t picks = op.tokens * op.options.picks;
  launch(queue, count_picks_kernel, op.experts, dim3(threads_for(picks, kThreads)), op.picks, picks,
         call.addends[2].data<double>(), call.outputs[2].data<double>());
  sum_terms(queue, op.terms, op.tokens, 1, call.addends[3], call.outputs[3]);
}

void router_grad(const Queue& queue, const KernelCall& call) {
  const RouterGradOperands op(call);
  with_storage(call.outputs[0], [&]<class T>(T) {
    launch_for(queue, router_grad_kernel<T>, op.tokens * kWarp, op, queue.scalars, call.outputs[0].data<T>());
  });
}

void rebalance(const Queue& queue, const KernelCall& call) {
  const int64_t experts = call.outputs[0].type.elements();
  launch_for(queue, rebalance_kernel, experts, call.outputs[0].data<float>(), call.inputs[1].data<double>(), experts,
             call.inputs[2].data<double>(), call.op_as<Rebalance>().bias_rate);
}

}  // namespace

KernelList router_kernels() {
  return {{Router::kName, router}, {RouterGrad::kName, router_grad}, {Rebalance::kName, rebalance}};
}

}  // namespace weft::cuda
