#include "graph/ops/dropout.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

/// A warp takes a line, so that the line's key is hashed once for several packs.
template <class T, int N>
__global__ void dropout_kernel(const T* x, const int32_t* rows, Mask mask, DropoutLines lines, const T* addend,
                               T* out) {
  const int64_t line = thread_index() / kWarp;
  if (line >= lines.count) return;
  const uint64_t key = line_key(lines, mask.row_key(rows[line / lines.in_row]), line);
  for (int64_t column = int64_t{lane_index()} * N; column < lines.width; column += int64_t{kWarp} * N) {
    const int64_t at = line * lines.width + column;
    const Pack<N> values = load<N>(x + at);
    Pack<N> sums = load_if_present<N>(addend, at);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += values[i] * mask.factor(key, lines.first_column + column + i);
    store(sums, out + at);
  }
}

}  // namespace

void dropout(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Dropout>();
  const Tensor& x = call.inputs[0];
  const DropoutLines lines(x.type.shape, x.origin, op.order);
  with_packs(call, x.type.dtype, lines.width, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, dropout_kernel<T, N>, lines.count * kWarp, x.data<T>(), call.inputs[1].data<int32_t>(),
               Mask(queue.scalars, op.site, op.probability), lines, call.addends[0].data<T>(),
               call.outputs[0].data<T>());
  });
}

KernelList dropout_kernels() { return {{Dropout::kName, dropout}}; }

}  // namespace weft::cuda
