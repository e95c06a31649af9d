// The general ops that users compose layers from. They take any shape, one element at a time.

#include "graph/ops/function.hpp"
#include "graph/ops/softmax.hpp"
#include "kernels/cuda/thread.cuh"
#include "kernels/general.hpp"

namespace weft::cuda {
namespace {

template <class T>
__device__ float element(const T* array, int64_t at) {
  return load_if_present<1>(array, at)[0];
}

__device__ void advance(const EinsumLoops::Loop* loops, int64_t index, int64_t& a, int64_t& b) {
#pragma unroll
  for (int i = 0; i < Einsum::kMostFactors; ++i) {
    if (index == 0) break;
    a += index % loops[i].count * loops[i].a_stride;
    b += index % loops[i].count * loops[i].b_stride;
    index /= loops[i].count;
  }
}

/// The threads along x take outputs, and those along y share each one's terms.
template <class In, class Out>
__global__ void einsum_kernel(const In* a, const In* b, EinsumLoops loops, float scale, float offset, const Out* addend,
                              Out* out) {
  __shared__ float sums[kThreads];
  const int64_t at = thread_index();
  float sum = 0;
  if (at < loops.outputs) {
    int64_t a_start = 0;
    int64_t b_start = 0;
    advance(loops.kept, at, a_start, b_start);
    for (int64_t term = threadIdx.y; term < loops.terms; term += blockDim.y) {
      int64_t a_at = a_start;
      int64_t b_at = b_start;
      advance(loops.summed, term, a_at, b_at);
      sum += element(a, a_at) * (b != nullptr ? element(b, b_at) : 1);
    }
  }
  if (blockDim.y > 1) {
    sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    for (unsigned y = 1; y < blockDim.y && threadIdx.y == 0; ++y) sum += sums[y * blockDim.x + threadIdx.x];
  }
  if (at < loops.outputs && threadIdx.y == 0) store(Pack<1>{{sum * scale + offset + element(addend, at)}}, out + at);
}

template <class T>
__global__ void function_kernel(FunctionKind kind, const T* x, const T* incoming, int64_t elements, T* out) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  const float value = element(x, at);
  store(Pack<1>{{incoming != nullptr ? function_gradient(kind, value, element(incoming, at))
                                     : function_value(kind, value)}},
        out + at);
}

/// A block takes a row. With `incoming`, x is the softmax, and this gives its gradient.
template <class T>
__global__ void softmax_kernel(const T* x, const T* incoming, int64_t width, T* out) {
  const int64_t first = blockIdx.x * width + threadIdx.x;
  const int64_t end = (blockIdx.x + 1) * width;
  float peak = -FLT_MAX;
  if (incoming == nullptr) {
    for (int64_t at = first; at < end; at += blockDim.x) peak = fmaxf(peak, element(x, at));
    peak = across_row(peak, Highest{});
  }
  float sum = 0;
  for (int64_t at = first; at < end; at += blockDim.x) {
    sum += incoming == nullptr ? expf(element(x, at) - peak) : element(x, at) * element(incoming, at);
  }
  sum = across_row(sum, Sum{});
  for (int64_t at = first; at < end; at += blockDim.x) {
    store(Pack<1>{{incoming == nullptr ? expf(element(x, at) - peak) / sum
                                       : element(x, at) * (element(incoming, at) - sum)}},
          out + at);
  }
}

template <class T>
__global__ void window_kernel(const T* x, WindowRows rows, int64_t elements, const T* addend, T* out) {
  const int64_t at = thread_index();
  if (at >= elements) return;
  const int64_t from = at % rows.out_width + rows.first;
  const float value = from >= 0 && from < rows.in_width ? element(x, at / rows.out_width * rows.in_width + from) : 0;
  store(Pack<1>{{value + element(addend, at)}}, out + at);
}

template <class T>
const T* second_input(const KernelCall& call) {
  return call.inputs.size() > 1 ? call.inputs[1].data<T>() : nullptr;
}

}  // namespace

void einsum(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Einsum>();
  const EinsumLoops loops = einsum_loops(call);
  const unsigned sharers = loops.terms > loops.outputs ? kWarp : 1;
  const dim3 threads(kThreads / sharers, sharers);
  with_storage(call.inputs[0], [&]<class In>(In) {
    with_storage(call.outputs[0], [&]<class Out>(Out) {
      launch(queue, einsum_kernel<In, Out>, ceil_div(loops.outputs, threads.x), threads, call.inputs[0].data<In>(),
             second_input<In>(call), loops, op.scale, op.offset, call.addends[0].data<Out>(),
             call.outputs[0].data<Out>());
    });
  });
}

void function(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.inputs[0].type.elements();
  with_storage(call.inputs[0], [&]<class T>(T) {
    launch_for(queue, function_kernel<T>, elements, call.op_as<Function>().kind, call.inputs[0].data<T>(),
               second_input<T>(call), elements, call.outputs[0].data<T>());
  });
}

void softmax(const Queue& queue, const KernelCall& call) {
  const int64_t width = call.inputs[0].size(-1);
  with_storage(call.inputs[0], [&]<class T>(T) {
    launch(queue, softmax_kernel<T>, call.inputs[0].type.elements() / width, dim3(threads_for(width, kThreads)),
           call.inputs[0].data<T>(), second_input<T>(call), width, call.outputs[0].data<T>());
  });
}

void window(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.outputs[0].type.elements();
  with_storage(call.inputs[0], [&]<class T>(T) {
    launch_for(queue, window_kernel<T>, elements, call.inputs[0].data<T>(), window_rows(call), elements,
               call.addends[0].data<T>(), call.outputs[0].data<T>());
  });
}

KernelList general_kernels() {
  return {{Einsum::kName, einsum}, {Function::kName, function}, {Softmax::kName, softmax}, {Window::kName, window}};
}

}  // namespace weft::cuda
