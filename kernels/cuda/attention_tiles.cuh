#pragma once

#include "graph/ops/attention.hpp"
#include "kernels/cuda/thread.cuh"

// What weft's own attention and its gradient share. They serve fp32 and whatever cuDNN declines, so they take any shape
// and any segments, and draw the CPU's dropout.
//
// A block holds one 64 x 64 tile of scores, each of its 16 x 16 threads a 4 x 4 patch, and skips the tiles in which no
// query sees a key. It computes one slab of 64 channels of the result; a wider head takes several blocks.

namespace weft::cuda {

inline constexpr int kTileSide = 64;
inline constexpr int kPatchSide = 4;
inline constexpr int kPatches = kTileSide / kPatchSide;

/// The keys that a query sees.
struct KeyRange {
  int32_t begin, end;
  [[nodiscard]] __device__ bool has(int64_t key) const { return key >= begin && key < end; }
};

/// Fills `ranges` for each token of the call's rows, whether it is a query or not.
void find_key_ranges(const Queue& queue, const KernelCall& call, KeyRange* ranges);

/// Fills `biases` with each key head's at each distance, if the call has a table. Returns how many floats that takes.
int64_t spread_biases(const Queue& queue, const KernelCall& call, float* biases);

/// The operands of a tile product, each as [depth][row or column]. The padding spreads a transposition over the banks.
struct alignas(16) Tiles {
  float left[kTileSide][kTileSide + 4];
  float right[kTileSide][kTileSide + 4];
};

struct Patch {
  float at[kPatchSide][kPatchSide];
};

__device__ inline int patch_row(int i) { return static_cast<int>(threadIdx.x) / kPatches * kPatchSide + i; }
__device__ inline int patch_column(int j) { return static_cast<int>(threadIdx.x) % kPatches * kPatchSide + j; }

/// Up to 64 tokens of one head.
template <class T>
struct TokenRows {
  T* data;
  int64_t stride;
  int count, width;

  [[nodiscard]] __device__ float get(int row, int channel) const {
    return row < count && channel < width ? load<1>(data + row * stride + channel)[0] : 0;
  }
};

template <class T>
Matrix<T> by_token(const Tensor& tensor) {
  return {tensor, token_width(tensor.type)};
}

/// Attention's sizes, and the inputs that say what each query sees.
struct AttentionShape {
  AttentionShape(const Queue& queue, const KernelCall& call, const KeyRange* key_ranges, const float* spread)
      : length(call.inputs[0].size(1)),
        key_count(call.inputs[1].size(1)),
        first_query(call.op_as<AttentionOp>().options.first_query(call.inputs[0].origin[1], length, key_count)),
        kv_heads(call.inputs[0].size(2)),
        group(call.inputs[0].size(3)),
        width(static_cast<int>(call.inputs[0].size(4))),
        tiles(ceil_div(length, kTileSide)),
        slabs(ceil_div(width, kTileSide)),
        first_kv_head(call.inputs[0].origin[2]),
        first_member(call.inputs[0].origin[3]),
        scale(call.op_as<AttentionOp>().options.scale),
        shaping(call.op_as<AttentionOp>().options.shaping),
        mask(queue.scalars, call.op_as<AttentionOp>().options.site, call.op_as<AttentionOp>().options.dropout),
        rows(call.inputs[4].data<int32_t>()),
        ranges(key_ranges),
        is_across(call.op_as<AttentionOp>().options.queries == Queries::kOther),
        distances(shaping.has_table ? call.inputs.back().size(0) : 0),
        biases(spread) {}

  int64_t length, key_count, first_query, kv_heads, group;
  int width;
  int64_t tiles, slabs, first_kv_head, first_member;
  float scale;
  ScoreShaping shaping;
  Mask mask;
  const int32_t* rows;
  const KeyRange* ranges;
  bool is_across;
  int64_t distances;  ///< that have a bucket; 0 without a table
  const float* biases;

  /// For a kernel whose blocks take tiles of keys, and not of queries.
  [[nodiscard]] AttentionShape by_keys() const {
    AttentionShape own = *this;
    own.tiles = ceil_div(key_count, kTileSide);
    return own;
  }

  /// This block's head, first token and first channel.
  [[nodiscard]] __device__ int64_t own_head() const { return blockIdx.x / (tiles * slabs); }
  [[nodiscard]] __device__ int64_t own_token() const { return blockIdx.x / slabs % tiles * kTileSide; }
  [[nodiscard]] __device__ int own_channel() const { return static_cast<int>(blockIdx.x % slabs) * kTileSide; }

  /// `head` runs over the batch and then over the `heads` of a token.
  template <class T>
  __device__ TokenRows<T> tile(Matrix<T> tensor, int64_t tokens, int64_t heads, int64_t head, int64_t first) const {
    return {tensor[head / heads * tokens + first] + head % heads * width, tensor.stride,
            static_cast<int>(least(kTileSide, tokens - first)), width};
  }
  template <class T>
  __device__ TokenRows<T> queries(Matrix<T> tensor, int64_t head, int64_t first) const {
    return tile(tensor, length, kv_heads * group, head, first);
  }
  template <class T>
  __device__ TokenRows<T> keys(Matrix<T> tensor, int64_t kv_head, int64_t first) const {
    return tile(tensor, key_count, kv_heads, kv_head, first);
  }

  [[nodiscard]] __device__ KeyRange range(int64_t head, int64_t query) const {
    return query < length ? ranges[head / (kv_heads * group) * key_count + (is_across ? 0 : first_query + query)]
                          : KeyRange{0, 0};
  }
  [[nodiscard]] __device__ float slope(int64_t head) const {
    return alibi_slope(shaping, first_kv_head + head % kv_heads);
  }
  [[nodiscard]] __device__ const float* biases_of(int64_t head) const {
    return biases + head / group % kv_heads * distances;
  }
  [[nodiscard]] __device__ float score(float product, float head_slope, const float* head_biases, int64_t query,
                                       int64_t key) const {
    if (distances > 0) return product * scale + head_biases[distance_index(key - query, distances)];
    return shaped_score(shaping, product * scale, head_slope, first_query + query - key);
  }
  [[nodiscard]] __device__ uint64_t dropout_stream(int64_t head, int64_t query) const {
    if (mask.threshold == 0) return 0;
    const uint64_t row_key = mask.row_key(rows[head / (kv_heads * group)]);
    return fold(fold(fold(row_key, first_kv_head + head / group % kv_heads), first_member + head % group),
                first_query + query);
  }

  /// Whether any query of the one tile sees a key of the other. It is a barrier.
  [[nodiscard]] __device__ bool tiles_meet(int64_t head, int64_t first, int64_t first_key) const {
    const KeyRange seen = range(head, first + threadIdx.x % kTileSide);
    return __syncthreads_or(seen.begin < seen.end && seen.begin < first_key + kTileSide && seen.end > first_key) != 0;
  }
};

/// sums += left' * right, between the barriers that let the tiles be written before and after.
__device__ inline void multiply_tiles(const Tiles& tiles, int depth, Patch& sums) {
  __syncthreads();
#pragma unroll 4
  for (int d = 0; d < depth; ++d) {
    const Pack<kPatchSide> left = load<kPatchSide>(&tiles.left[d][patch_row(0)]);
    const Pack<kPatchSide> right = load<kPatchSide>(&tiles.right[d][patch_column(0)]);
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) sums.at[i][j] += left[i] * right[j];
    }
  }
  __syncthreads();
}

/// The dot product of each of a's tokens with each of b's.
template <class T>
__device__ Patch dot_tokens(Tiles& tiles, const TokenRows<const T>& a, const TokenRows<const T>& b) {
  Patch sums{};
  const int channel = static_cast<int>(threadIdx.x) % kTileSide;
  for (int first = 0; first < a.width; first += kTileSide) {
    const auto depth = static_cast<int>(least(kTileSide, a.width - first));
    if (channel < depth) {
#pragma unroll 4
      for (int row = static_cast<int>(threadIdx.x) / kTileSide; row < kTileSide; row += kThreads / kTileSide) {
        tiles.left[channel][row] = a.get(row, first + channel);
        tiles.right[channel][row] = b.get(row, first + channel);
      }
    }
    multiply_tiles(tiles, depth, sums);
  }
  return sums;
}

/// sums += weights * one slab of `tokens`, which has a token for each of the weights' columns.
template <class T>
__device__ void mix_tokens(Tiles& tiles, const Patch& weights, const TokenRows<const T>& tokens, int first_channel,
                           Patch& sums) {
#pragma unroll
  for (int j = 0; j < kPatchSide; ++j) {
    Pack<kPatchSide> column;
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) column[i] = weights.at[i][j];
    store(column, &tiles.left[patch_column(j)][patch_row(0)]);
  }
  const int channel = static_cast<int>(threadIdx.x) % kTileSide;
#pragma unroll 4
  for (int row = static_cast<int>(threadIdx.x) / kTileSide; row < tokens.count; row += kThreads / kTileSide) {
    tiles.right[row][channel] = tokens.get(row, first_channel + channel);
  }
  multiply_tiles(tiles, tokens.count, sums);
}

template <class T>
__device__ void store_patch(const Patch& sums, const TokenRows<T>& tokens, int first_channel) {
#pragma unroll
  for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
    for (int j = 0; j < kPatchSide; ++j) {
      const int channel = first_channel + patch_column(j);
      if (patch_row(i) >= tokens.count || channel >= tokens.width) continue;
      store(Pack<1>{{sums.at[i][j]}}, tokens.data + patch_row(i) * tokens.stride + channel);
    }
  }
}

}  // namespace weft::cuda
