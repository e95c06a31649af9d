#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

/// A block takes this many columns, which is one 32-byte sector of each row, so that narrow sums still fill the card.
constexpr int kSummedColumns = 8;
constexpr int kMostSummingThreads = 1024;

struct RowSum {
  const float* addend;
  float* out;
};

/// The threads along y share out the parts. Those of the second sum follow the first's, `width` further on.
__global__ void __launch_bounds__(kMostSummingThreads)
    sum_rows_kernel(const float* rows, int64_t parts, int64_t stride, int64_t width, RowSum first, RowSum second) {
  __shared__ float sums[kMostSummingThreads / kSummedColumns][kSummedColumns];
  const int64_t at = int64_t{blockIdx.x} * kSummedColumns + threadIdx.x;
  const RowSum own = at < width ? first : second;
  const bool is_inside = own.out != nullptr && at < 2 * width;
  float sum = 0;
  if (is_inside) {
#pragma unroll 8
    for (int64_t part = threadIdx.y; part < parts; part += blockDim.y) sum += rows[part * stride + at];
  }
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || !is_inside) return;
#pragma unroll 8
  for (unsigned row = 1; row < blockDim.y; ++row) sum += sums[row][threadIdx.x];
  const int64_t column = at < width ? at : at - width;
  own.out[column] = sum + (own.addend != nullptr ? own.addend[column] : 0);
}

__global__ void sum_terms_kernel(const double* terms, int64_t count, double scale, const double* addend, double* out) {
  double sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += kThreads) sum += terms[i];
  sum = across_row(sum, Sum{});
  if (threadIdx.x == 0) *out = sum * scale + (addend != nullptr ? *addend : 0);
}

}  // namespace

void sum_rows(const Queue& queue, const float* rows, int64_t parts, int64_t kinds, const KernelCall& call, int first) {
  const int64_t width = call.outputs[first].type.elements();
  const auto sum_of = [&](int output) {
    if (output == count_of(call.outputs)) return RowSum{};
    return RowSum{call.addends[output].data<float>(), call.outputs[output].data<float>()};
  };
  const unsigned threads = threads_for(ceil_div(parts, 8) * kSummedColumns, kMostSummingThreads);
  launch(queue, sum_rows_kernel, ceil_div((count_of(call.outputs) - first) * width, kSummedColumns),
         dim3(kSummedColumns, threads / kSummedColumns), rows, parts, kinds * width, width, sum_of(first),
         sum_of(first + 1));
}

void sum_terms(const Queue& queue, const double* terms, int64_t count, double scale, const Tensor& addend,
               const Tensor& out) {
  launch(queue, sum_terms_kernel, 1, dim3(kThreads), terms, count, scale, addend.data<double>(), out.data<double>());
}

}  // namespace weft::cuda
