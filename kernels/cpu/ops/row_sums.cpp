#include "graph/ops/row_sums.hpp"

#include <numeric>

#include "kernels/cpu/kernels.hpp"

namespace weft::cpu {

void row_sums(const KernelCall& call) {
  const Tensor& values = call.inputs[0];
  const int64_t count = call.op_as<RowSums>().count;
  const double* before = call.addends[0].data<double>();
  auto* sums = call.outputs[0].data<double>();
  for (int64_t row = 0; row < count; ++row) sums[row] = before != nullptr ? before[row] : 0;
  for (int64_t i = 0; i < values.size(0); ++i) {
    const int32_t row = call.inputs[1].data<int32_t>()[i];
    const float* own = values.data<float>() + i * values.size(1);
    if (row >= 0 && row < count) sums[row] += std::accumulate(own, own + values.size(1), 0.0);
  }
}

KernelList row_sums_kernels() { return {{RowSums::kName, row_sums}}; }

}  // namespace weft::cpu
