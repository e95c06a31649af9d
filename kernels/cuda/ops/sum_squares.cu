#include <cmath>

#include "graph/ops/sum_squares.hpp"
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

}  // namespace

void sum_squares(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.inputs[0].type.elements();
  const int64_t blocks = call.workspace.type.bytes() / size_of(DType::kF64);
  auto* partial = workspace_of<double>(call, std::max<int64_t>(blocks, 1));
  with_packs_of<float>(call, elements, [&]<int N>(PackOf<float, N>) {
    launch(queue, sum_squares_kernel<N>, blocks, dim3(kThreads), call.inputs[0].data<float>(), elements, partial);
  });
  sum_terms(queue, partial, blocks, 1.0 / call.op_as<SumSquares>().replicas, call.addends[0], call.outputs[0]);
}

KernelList sum_squares_kernels() { return {{SumSquares::kName, sum_squares}}; }

}  // namespace weft::cuda
