#include "graph/ops/scores.hpp"
#include "graph/ops/soft_cap.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <class T, int N>
__global__ void soft_cap_kernel(const T* x, const T* incoming, int64_t elements, float cap, T* out) {
  const int64_t at = thread_index() * N;
  if (at >= elements) return;
  Pack<N> values = load<N>(x + at);
  const Pack<N> gradients = load_if_present<N>(incoming, at);
#pragma unroll
  for (int i = 0; i < N; ++i)
    values[i] = incoming == nullptr ? cap * tanhf(values[i] / cap) : gradients[i] * cap_slope(cap, values[i]);
  store(values, out + at);
}

}  // namespace

void soft_cap(const Queue& queue, const KernelCall& call) {
  const Tensor& x = call.inputs[0];
  with_packs(call, x.type.dtype, x.type.elements(), [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, soft_cap_kernel<T, N>, x.type.elements() / N, x.data<T>(),
               call.inputs.size() > 1 ? call.inputs[1].data<T>() : nullptr, x.type.elements(),
               call.op_as<SoftCap>().cap, call.outputs[0].data<T>());
  });
}

KernelList soft_cap_kernels() { return {{SoftCap::kName, soft_cap}}; }

}  // namespace weft::cuda
