#include "graph/ops/row_sums.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

/// A warp takes one of the step's rows, and looks for it in the microbatch.
__global__ void row_sums_kernel(const float* values, const int32_t* rows, int64_t batch, int64_t length, int64_t count,
                                const double* addend, double* out) {
  const int64_t row = thread_index() / kWarp;
  if (row >= count) return;
  double sum = 0;
  for (int64_t i = 0; i < batch; ++i) {
    for (int64_t at = lane_index(); at < length && rows[i] == row; at += kWarp) sum += values[i * length + at];
  }
  sum = across_lanes(sum, Sum{});
  if (lane_index() == 0) out[row] = sum + (addend != nullptr ? addend[row] : 0);
}

}  // namespace

void row_sums(const Queue& queue, const KernelCall& call) {
  const Tensor& values = call.inputs[0];
  const int64_t count = call.op_as<RowSums>().count;
  launch_for(queue, row_sums_kernel, count * kWarp, values.data<float>(), call.inputs[1].data<int32_t>(),
             values.size(0), values.size(1), count, call.addends[0].data<double>(), call.outputs[0].data<double>());
}

KernelList row_sums_kernels() { return {{RowSums::kName, row_sums}}; }

}  // namespace weft::cuda
