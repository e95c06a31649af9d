#include "graph/ops/max_pool.hpp"
#include "kernels/cuda/thread.cuh"
#include "kernels/sliding.hpp"

namespace weft::cuda {
namespace {

template <class T, int N>
__global__ void max_pool_kernel(SlidingGrid grid, const T* x, int64_t elements, T* out) {
  const int64_t at = thread_index() * N;
  if (at >= elements) return;
  Pack<N> highest;
#pragma unroll
  for (int i = 0; i < N; ++i) highest[i] = -INFINITY;
  for (int64_t tap = 0; tap < grid.taps(); ++tap) {
    const int64_t pixel = grid.pixel_at(at / grid.channels, tap);
    if (pixel < 0) continue;
    const Pack<N> values = load<N>(x + pixel * grid.channels + at % grid.channels);
#pragma unroll
    for (int i = 0; i < N; ++i) highest[i] = fmaxf(highest[i], values[i]);
  }
  store(highest, out + at);
}

/// A thread takes an element of x, and gathers from each window in which that is the first of the highest.
template <class T>
__global__ void max_pool_grad_kernel(SlidingGrid grid, const T* x, const T* y, const T* incoming, int64_t elements,
                                     T* out) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  const auto of = [&](const T* tensor, int64_t pixel) {
    return load<1>(tensor + pixel * grid.channels + at % grid.channels)[0];
  };
  const float own = load<1>(x + at)[0];
  float sum = 0;
  for (int64_t tap = 0; tap < grid.taps(); ++tap) {
    const int64_t place = grid.place_at(at / grid.channels, tap);
    bool is_first = place >= 0 && of(y, place) == own;
    for (int64_t earlier = 0; earlier < tap && is_first; ++earlier) {
      const int64_t pixel = grid.pixel_at(place, earlier);
      is_first = pixel < 0 || of(x, pixel) != own;
    }
    if (is_first) sum += of(incoming, place);
  }
  store(Pack<1>{{sum}}, out + at);
}

void max_pool(const Queue& queue, const KernelCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& out = call.outputs[0];
  const SlidingGrid grid(call.op_as<MaxPool>().window, x.type.shape);
  const int64_t elements = out.type.elements();
  with_packs(call, x.type.dtype, grid.channels, [&]<class T, int N>(PackOf<T, N>) {
    if (call.inputs.size() == 1)
      return launch_for(queue, max_pool_kernel<T, N>, elements / N, grid, x.data<T>(), elements, out.data<T>());
    launch_for(queue, max_pool_grad_kernel<T>, elements, grid, x.data<T>(), call.inputs[1].data<T>(),
               call.inputs[2].data<T>(), elements, out.data<T>());
  });
}

}  // namespace

KernelList max_pool_kernels() { return {{MaxPool::kName, max_pool}}; }

}  // namespace weft::cuda
