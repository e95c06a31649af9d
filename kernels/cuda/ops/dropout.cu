#include "graph/ops/dropout.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct DropoutShard {
  int64_t tokens, length, width, first_position, first_column;
};

/// A warp takes a token, so that the token's key is hashed once for several packs.
template <class T, int N>
__global__ void dropout_kernel(const T* x, const int32_t* rows, Mask mask, DropoutShard shard, const T* addend,
                               T* out) {
  const int64_t token = thread_index() / kWarp;
  if (token >= shard.tokens) return;
  const uint64_t key = fold(mask.row_key(rows[token / shard.length]), shard.first_position + token % shard.length);
  for (int64_t column = int64_t{lane_index()} * N; column < shard.width; column += int64_t{kWarp} * N) {
    const int64_t at = token * shard.width + column;
    const Pack<N> values = load<N>(x + at);
    Pack<N> sums = load_if_present<N>(addend, at);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += values[i] * mask.factor(key, shard.first_column + column + i);
    store(sums, out + at);
  }
}

}  // namespace

void dropout(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Dropout>();
  const Tensor& x = call.inputs[0];
  const DropoutShard shard{x.size(0) * x.size(1), x.size(1), x.size(2), x.origin[1], x.origin[2]};
  with_packs(call, x.type.dtype, shard.width, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, dropout_kernel<T, N>, shard.tokens * kWarp, x.data<T>(), call.inputs[1].data<int32_t>(),
               Mask(queue.scalars, op.site, op.probability), shard, call.addends[0].data<T>(),
               call.outputs[0].data<T>());
  });
}

KernelList dropout_kernels() { return {{Dropout::kName, dropout}}; }

}  // namespace weft::cuda
