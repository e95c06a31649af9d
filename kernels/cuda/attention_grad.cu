#include "kernels/cuda/attention_tiles.cuh"

// One kernel gives the queries' gradient and another the keys' and values', so that each sum has one owner. Both
// compute the scores again.

namespace weft::cuda {
namespace {

template <class T>
struct AttentionGradOperands {
  Matrix<const T> queries, keys, values, outputs, incoming;
  const float* log_sums;
  float* alongs;  ///< each query's output times its gradient
  Matrix<T> query_gradients, key_gradients, value_gradients;
};

/// What the softmax's gradient needs of one query.
struct Query {
  __device__ Query(const AttentionShape& shape, const float* log_sums, int64_t head, int64_t position)
      : range(shape.range(head, position)),
        stream(shape.dropout_stream(head, position)),
        log_sum(position < shape.length ? log_sums[head * shape.length + position] : 0) {}

  /// From a score and its weight's gradient, leaves the weight after dropout and the score's gradient.
  __device__ void differentiate(const AttentionShape& shape, int64_t key, float along, float& score,
                                float& gradient) const {
    const float weight = range.has(key) ? __expf(score * shape.scale - log_sum) : 0;
    score = weight * shape.mask.factor(stream, key);
    gradient = (score * gradient - weight * along) * shape.scale;
  }

  KeyRange range;
  uint64_t stream;
  float log_sum;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    query_gradient_kernel(AttentionShape shape, AttentionGradOperands<T> op) {
  __shared__ Tiles tiles;
  const int64_t head = shape.own_head();
  const int64_t first = shape.own_token();
  const TokenRows<const T> incoming = shape.queries(op.incoming, head, first);
  const TokenRows<const T> outputs = shape.queries(op.outputs, head, first);
  float alongs[kPatchSide];
#pragma unroll
  for (int i = 0; i < kPatchSide; ++i) {
    float sum = 0;
    for (int channel = patch_column(0) / kPatchSide; channel < shape.width; channel += kPatches) {
      sum += outputs.get(patch_row(i), channel) * incoming.get(patch_row(i), channel);
    }
    alongs[i] = across_lanes(sum, Sum{}, kPatches);
    if (shape.own_channel() + patch_column(0) != 0 || patch_row(i) >= incoming.count) continue;
    op.alongs[head * shape.length + first + patch_row(i)] = alongs[i];
  }

  Patch sums{};
  for (int64_t key = 0; key < shape.length; key += kTileSide) {
    if (!shape.tiles_meet(head, first, key)) continue;
    const TokenRows<const T> keys = shape.keys(op.keys, head / shape.group, key);
    Patch scores = dot_tokens(tiles, shape.queries(op.queries, head, first), keys);
    Patch gradients = dot_tokens(tiles, incoming, shape.keys(op.values, head / shape.group, key));
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      const Query query(shape, op.log_sums, head, first + patch_row(i));
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) {
        query.differentiate(shape, key + patch_column(j), alongs[i], scores.at[i][j], gradients.at[i][j]);
      }
    }
    mix_tokens(tiles, gradients, keys, shape.own_channel(), sums);
  }
  store_patch(sums, shape.queries(op.query_gradients, head, first), shape.own_channel());
}

/// Here a tile's rows are keys, and its columns queries.
template <class T>
__global__ void __launch_bounds__(kThreads, 1) key_gradient_kernel(AttentionShape shape, AttentionGradOperands<T> op) {
  __shared__ Tiles tiles;
  const int64_t kv_head = shape.own_head();
  const int64_t key = shape.own_token();
  Patch key_sums{};
  Patch value_sums{};
  for (int64_t head = kv_head * shape.group; head < (kv_head + 1) * shape.group; ++head) {
    for (int64_t first = 0; first < shape.length; first += kTileSide) {
      if (!shape.tiles_meet(head, first, key)) continue;
      const TokenRows<const T> queries = shape.queries(op.queries, head, first);
      const TokenRows<const T> incoming = shape.queries(op.incoming, head, first);
      Patch scores = dot_tokens(tiles, shape.keys(op.keys, kv_head, key), queries);
      Patch gradients = dot_tokens(tiles, shape.keys(op.values, kv_head, key), incoming);
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) {
        const int64_t position = first + patch_column(j);
        const Query query(shape, op.log_sums, head, position);
        const float along = position < shape.length ? op.alongs[head * shape.length + position] : 0;
#pragma unroll
        for (int i = 0; i < kPatchSide; ++i) {
          query.differentiate(shape, key + patch_row(i), along, scores.at[i][j], gradients.at[i][j]);
        }
      }
      mix_tokens(tiles, scores, incoming, shape.own_channel(), value_sums);
      mix_tokens(tiles, gradients, queries, shape.own_channel(), key_sums);
    }
  }
  store_patch(key_sums, shape.keys(op.key_gradients, kv_head, key), shape.own_channel());
  store_patch(value_sums, shape.keys(op.value_gradients, kv_head, key), shape.own_channel());
}

}  // namespace

void tiled_attention_grad(const Queue& queue, const KernelCall& call) {
  const int64_t tokens = call.inputs[3].type.elements();
  auto* workspace = workspace_of<float>(call, 2 * tokens + call.inputs[6].type.elements());
  auto* ranges = reinterpret_cast<KeyRange*>(workspace);
  find_key_ranges(queue, call, ranges);
  const AttentionShape shape(queue, call, ranges);
  const int64_t key_blocks = call.inputs[0].size(0) * shape.kv_heads * shape.tiles * shape.slabs;
  with_storage(call.inputs[0], [&]<class T>(T) {
    const AttentionGradOperands<T> operands{by_token<const T>(call.inputs[0]),
                                            by_token<const T>(call.inputs[1]),
                                            by_token<const T>(call.inputs[2]),
                                            by_token<const T>(call.inputs[5]),
                                            by_token<const T>(call.inputs[7]),
                                            call.inputs[6].data<float>(),
                                            workspace + 2 * tokens,
                                            by_token<T>(call.outputs[0]),
                                            by_token<T>(call.outputs[1]),
                                            by_token<T>(call.outputs[2])};
    launch(queue, query_gradient_kernel<T>, key_blocks * shape.group, dim3(kThreads), shape, operands);
    launch(queue, key_gradient_kernel<T>, key_blocks, dim3(kThreads), shape, operands);
  });
}

}  // namespace weft::cuda
