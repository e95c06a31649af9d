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

/// Fills `ranges` for each token of the call.
void find_key_ranges(const Queue& queue, const KernelCall& call, KeyRange* ranges);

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
  AttentionShape(const Queue& queue, const KernelCall& call, const KeyRange* key_ranges)
      : length(call.inputs[0].size(1)),
        kv_heads(call.inputs[0].size(2)),
        group(call.inputs[0].size(3)),
        width(static_cast<int>(call.inputs[0].size(4))),
        tiles(ceil_div(length, kTileSide)),
        slabs(ceil_div(width, kTileSide)),
        first_kv_head(call.inputs[0].origin[2]),
        first_member(call.inputs[0].origin[3]),
        scale(call.op_as<AttentionOp>().options.scale),
        mask(queue.scalars, call.op_as<AttentionOp>().options.site, call.op_as<AttentionOp>().options.dropout),
        rows(call.inputs[4].data<int32_t>()),
        ranges(key_ranges) {}

  int64_t length, kv_heads, group;
  int width;
  int64_t tiles, slabs, first_kv_head, first_member;
  float scale;
  Mask mask;
  const int32_t* rows;
  const KeyRange* ranges;

  /// This block's head, first token and first channel.
  [[nodiscard]] __device__ int64_t own_head() const { return blockIdx.x / (tiles * slabs); }
  [[nodiscard]] __device__ int64_t own_token() const { return blockIdx.x / slabs % tiles * kTileSide; }
  [[nodiscard]] __device__ int own_channel() const { return static_cast<int>(blockIdx.x % slabs) * kTileSide; }

  /// `head` runs over the batch and then over the `heads` of a token.
  template <class T>
  __device__ TokenRows<T> tile(Matrix<T> tensor, int64_t heads, int64_t head, int64_t first) const {
    return {tensor[head / heads * length + first] + head % heads * width, tensor.stride,
            static_cast<int>(least(kTileSide, length - first)), width};
  }
  template <class T>
  __device__ TokenRows<T> queries(Matrix<T> tensor, int64_t head, int64_t first) const {
    return tile(tensor, kv_heads * group, head, first);
  }
  template <class T>
  __device__ TokenRows<T> keys(Matrix<T> tensor, int64_t kv_head, int64_t first) const {
    return tile(tensor, kv_heads, kv_head, first);
  }

  [[nodiscard]] __device__ KeyRange range(int64_t head, int64_t query) const {
    return query < length ? ranges[head / (kv_heads * group) * length + query] : KeyRange{0, 0};
  }
  [[nodiscard]] __device__ uint64_t dropout_stream(int64_t head, int64_t query) const {
    if (mask.threshold == 0) return 0;
    const uint64_t row_key = mask.row_key(rows[head / (kv_heads * group)]);
    return fold(fold(fold(row_key, first_kv_head + head / group % kv_heads), first_member + head % group), query);
  }

  /// Whether any query of the one tile sees a key of the other. It is a barrier.
  [[nodiscard]] __device__ bool tiles_meet(int64_t head, int64_t first_query, int64_t first_key) const {
    const KeyRange seen = range(head, first_query + threadIdx.x % kTileSide);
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
