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
  const float* buckets = nullptr;  ///< of each distance, with a table
  int64_t bucket_count = 0;
  float* table_terms = nullptr;  ///< [query heads, tiles, buckets]
};

/// What the softmax's gradient needs of one query.
struct Query {
  __device__ Query(const AttentionShape& shape, const float* log_sums, int64_t head, int64_t position)
      : range(shape.range(head, position)),
        stream(shape.dropout_stream(head, position)),
        log_sum(position < shape.length ? log_sums[head * shape.length + position] : 0),
        slope(shape.slope(head)),
        biases(shape.biases_of(head)),
        place(position) {}

  /// From a score and its weight's gradient, leaves the weight after dropout and the score's gradient.
  __device__ void differentiate(const AttentionShape& shape, int64_t key, float along, float& score,
                                float& gradient) const {
    const float shaped = shape.score(score, slope, biases, place, key);
    const float weight = range.has(key) ? __expf(shaped - log_sum) : 0;
    score = weight * shape.mask.factor(stream, key);
    gradient = (score * gradient - weight * along) * shape.scale * cap_slope(shape.shaping.cap, shaped);
  }

  KeyRange range;
  uint64_t stream;
  float log_sum, slope;
  const float* biases;
  int64_t place;
};

/// Of the scores' gradients that mix_tokens has left in the tile, the sum of those in this thread's bucket.
template <class T>
__device__ float sum_in_bucket(Tiles& tiles, const AttentionShape& shape, const AttentionGradOperands<T>& op,
                               int64_t places_ahead) {
  constexpr int kDiagonals = 2 * kTileSide - 1;
  __shared__ float sums[kDiagonals];
  const auto own = static_cast<int>(threadIdx.x);
  if (own < kDiagonals) {
    sums[own] = 0;
    for (int query = 0; query < kTileSide; ++query) {
      const int key = query + own - (kTileSide - 1);
      if (key >= 0 && key < kTileSide) sums[own] += tiles.left[key][query];
    }
  }
  __syncthreads();
  float sum = 0;
  for (int diagonal = 0; diagonal < kDiagonals && own < op.bucket_count; ++diagonal) {
    const int64_t index = distance_index(places_ahead + diagonal - (kTileSide - 1), shape.distances);
    if (static_cast<int>(op.buckets[index]) == own) sum += sums[diagonal];
  }
  return sum / shape.scale;
}

__global__ void table_gradient_kernel(AttentionShape shape, const float* terms, int64_t rows, int64_t buckets,
                                      const float* addend, float* out) {
  const int64_t at = thread_index();
  if (at >= buckets * shape.kv_heads) return;
  const int64_t of_head = shape.group * shape.tiles;
  float sum = addend != nullptr ? addend[at] : 0;
  for (int64_t term = 0; term < rows * of_head; ++term)
    sum += terms[((term / of_head * shape.kv_heads + at % shape.kv_heads) * of_head + term % of_head) * buckets +
                 at / shape.kv_heads];
  out[at] = sum;
}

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
  float of_bucket = 0;
  for (int64_t key = 0; key < shape.key_count; key += kTileSide) {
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
    if (op.bucket_count > 0) of_bucket += sum_in_bucket(tiles, shape, op, key - first);
  }
  if (shape.own_channel() == 0 && threadIdx.x < op.bucket_count)
    op.table_terms[blockIdx.x / shape.slabs * op.bucket_count + threadIdx.x] = of_bucket;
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
  float* biases = workspace + 2 * tokens + call.inputs[6].type.elements();
  float* table_terms = biases + spread_biases(queue, call, biases);
  const AttentionShape shape(queue, call, ranges, biases);
  const int64_t buckets = shape.distances > 0 ? call.outputs[3].size(0) : 0;
  static_assert(kMostBuckets <= kThreads);
  const int64_t blocks_of_tile = call.inputs[0].size(0) * shape.kv_heads * shape.slabs;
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
                                            by_token<T>(call.outputs[2]),
                                            call.inputs.back().data<float>(),
                                            buckets,
                                            table_terms};
    launch(queue, query_gradient_kernel<T>, blocks_of_tile * shape.tiles * shape.group, dim3(kThreads), shape,
           operands);
    launch(queue, key_gradient_kernel<T>, blocks_of_tile * shape.by_keys().tiles, dim3(kThreads), shape.by_keys(),
           operands);
  });
  if (buckets == 0) return;
  launch_for(queue, table_gradient_kernel, buckets * shape.kv_heads, shape, table_terms, call.inputs[0].size(0),
             buckets, call.addends[3].data<float>(), call.outputs[3].data<float>());
}

}  // namespace weft::cuda
