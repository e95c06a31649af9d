#include "graph/ops/add.hpp"
#include "graph/ops/bias.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <class T, int N>
__global__ void add_kernel(Matrix<T> a, const T* b, int64_t elements, int64_t width, Matrix<T> out) {
  const int64_t at = thread_index() * N;
  if (at >= elements) return;
  const int64_t row = width == elements ? 0 : at / width;
  const int64_t column = at - row * width;
  Pack<N> sum = load<N>(a[row] + column);
  sum += load<N>(b + column);
  store(sum, out[row] + column);
}

/// A block takes one part of the rows and a slab of 32 packs. Its warps take the rows in turn, and then add up their
/// sums, so that many threads leave few partial sums.
template <class T, int N>
__global__ void column_sums_kernel(Matrix<T> x, int64_t rows, int64_t width, int64_t parts, float* partial) {
  __shared__ float of_warp[kBiasPartsInBlock][N][kWarp];
  const int64_t slabs = gridDim.x / parts;
  const int64_t part = blockIdx.x / slabs;
  const int64_t column = (blockIdx.x % slabs * kWarp + threadIdx.x) * N;
  const int64_t end = column < width ? rows * (part + 1) / parts : 0;
  Pack<N> sum{};
#pragma unroll 4
  for (int64_t row = rows * part / parts + threadIdx.y; row < end; row += kBiasPartsInBlock)
    sum += load<N>(x[row] + column);
#pragma unroll
  for (int i = 0; i < N; ++i) of_warp[threadIdx.y][i][threadIdx.x] = sum[i];
  __syncthreads();
  if (threadIdx.y != 0 || column >= width) return;
  for (int warp = 1; warp < kBiasPartsInBlock; ++warp) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += of_warp[warp][i][threadIdx.x];
  }
  store(sum, partial + part * width + column);
}

}  // namespace

void add(const Queue& queue, const KernelCall& call) {
  const int64_t elements = call.inputs[0].type.elements();
  const int64_t width = call.inputs[1].type.elements();
  with_packs(call, call.inputs[0].type.dtype, width, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, add_kernel<T, N>, elements / N, Matrix<T>(call.inputs[0], width), call.inputs[1].data<T>(),
               elements, width, Matrix<T>(call.outputs[0], width));
  });
}

void bias_grad(const Queue& queue, const KernelCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t width = call.outputs[0].type.elements();
  const int64_t parts = workspace_bytes(*call.op, {x.type}, {1, DeviceKind::kCuda}) / call.outputs[0].type.bytes();
  auto* partial = workspace_of<float>(call, parts * width);
  with_packs(call, x.type.dtype, width, [&]<class T, int N>(PackOf<T, N>) {
    launch(queue, column_sums_kernel<T, N>, parts * ceil_div(width / N, kWarp), dim3(kWarp, kBiasPartsInBlock),
           Matrix<T>(x, width), x.type.elements() / width, width, parts, partial);
  });
  sum_rows(queue, partial, parts, 1, call, 0);
}

KernelList add_kernels() { return {{Add::kName, add}, {AddBias::kName, add}, {BiasGrad::kName, bias_grad}}; }

}  // namespace weft::cuda
