#include "kernels/cuda/attention_tiles.cuh"

namespace weft::cuda {
namespace {

/// A warp takes a row, 32 tokens at a time: forward to find segments' starts, and back to find their ends.
__global__ void key_ranges_kernel(const int32_t* segments, int64_t rows, int32_t length, AttentionMask mask,
                                  KeyRange* ranges) {
  const int64_t row = thread_index() / kWarp;
  if (row >= rows) return;
  const int32_t* ids = segments + row * length;
  int32_t carried = 0;
  for (int32_t first = 0; first < length; first += kWarp) {
    const int32_t at = first + lane_index();
    const unsigned starts = __ballot_sync(kAllLanes, at > 0 && at < length && ids[at] != ids[at - 1]);
    const auto latest = [&](unsigned bits) {
      return bits != 0 ? first + kWarp - 1 - __clz(static_cast<int>(bits)) : carried;
    };
    if (at < length) {
      const int32_t start = latest(starts & (kAllLanes >> (kWarp - 1 - lane_index())));
      const auto earliest =
          static_cast<int32_t>(mask.window > 0 && at - start >= mask.window ? at + 1 - mask.window : start);
      ranges[row * length + at] = ids[at] != 0 ? KeyRange{earliest, at + 1} : KeyRange{0, 0};
    }
    carried = latest(starts);
  }
  if (mask.is_causal) return;
  carried = length;
  for (int32_t first = (length - 1) / kWarp * kWarp; first >= 0; first -= kWarp) {
    const int32_t at = first + lane_index();
    const unsigned lasts = __ballot_sync(kAllLanes, at + 1 < length && ids[at] != ids[at + 1]);
    const auto soonest = [&](unsigned bits) { return bits != 0 ? first + __ffs(static_cast<int>(bits)) : carried; };
    if (at < length && ids[at] != 0) ranges[row * length + at].end = soonest(lasts & (kAllLanes << lane_index()));
    carried = soonest(lasts);
  }
}

template <class T>
__global__ void spread_biases_kernel(const T* table, const float* buckets, int64_t heads, int64_t distances,
                                     float* biases) {
  const int64_t at = thread_index();
  if (at < heads * distances)
    biases[at] = load<1>(table + static_cast<int64_t>(buckets[at % distances]) * heads + at / distances)[0];
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    attention_kernel(AttentionShape shape, Matrix<const T> queries, Matrix<const T> keys, Matrix<const T> values,
                     Matrix<T> out, float* log_sums) {
  __shared__ Tiles tiles;
  const int64_t head = shape.own_head();
  const int64_t first = shape.own_token();
  KeyRange ranges[kPatchSide];
  uint64_t streams[kPatchSide];
  float peaks[kPatchSide];
  float sums[kPatchSide];
#pragma unroll
  for (int i = 0; i < kPatchSide; ++i) {
    ranges[i] = shape.range(head, first + patch_row(i));
    streams[i] = shape.dropout_stream(head, first + patch_row(i));
    peaks[i] = -FLT_MAX;  // finite, so that a query that sees nothing yet gives no NaN
    sums[i] = 0;
  }

  const float slope = shape.slope(head);
  Patch mixed{};
  for (int64_t key = 0; key < shape.key_count; key += kTileSide) {
    if (!shape.tiles_meet(head, first, key)) continue;
    Patch scores = dot_tokens(tiles, shape.queries(queries, head, first), shape.keys(keys, head / shape.group, key));
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      float peak = peaks[i];
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) {
        scores.at[i][j] = ranges[i].has(key + patch_column(j))
                              ? shape.score(scores.at[i][j], slope, shape.biases_of(head), first + patch_row(i),
                                            key + patch_column(j))
                              : -INFINITY;
        peak = fmaxf(peak, scores.at[i][j]);
      }
      peak = across_lanes(peak, Highest{}, kPatches);
      const float rescale = __expf(peaks[i] - peak);
      peaks[i] = peak;
      sums[i] *= rescale;
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) {
        const float weight = __expf(scores.at[i][j] - peak);
        sums[i] += weight;
        scores.at[i][j] = weight * shape.mask.factor(streams[i], key + patch_column(j));
        mixed.at[i][j] *= rescale;
      }
    }
    mix_tokens(tiles, scores, shape.keys(values, head / shape.group, key), shape.own_channel(), mixed);
  }

#pragma unroll
  for (int i = 0; i < kPatchSide; ++i) {
    const float sum = across_lanes(sums[i], Sum{}, kPatches);
#pragma unroll
    for (int j = 0; j < kPatchSide; ++j) mixed.at[i][j] = sum == 0 ? 0 : mixed.at[i][j] / sum;
    const int64_t query = first + patch_row(i);
    if (shape.own_channel() + patch_column(0) != 0 || query >= shape.length) continue;
    log_sums[head * shape.length + query] = sum == 0 ? 0 : peaks[i] + logf(sum);
  }
  store_patch(mixed, shape.queries(out, head, first), shape.own_channel());
}

}  // namespace

void find_key_ranges(const Queue& queue, const KernelCall& call, KeyRange* ranges) {
  const Tensor& segments = call.inputs[3];
  launch_for(queue, key_ranges_kernel, segments.size(0) * kWarp, segments.data<int32_t>(), segments.size(0),
             static_cast<int32_t>(segments.size(1)), call.op_as<AttentionOp>().options.mask, ranges);
}

int64_t spread_biases(const Queue& queue, const KernelCall& call, float* biases) {
  if (!call.op_as<AttentionOp>().options.shaping.has_table) return 0;
  const Tensor& table = call.inputs[call.inputs.size() - 2];
  const Tensor& buckets = call.inputs.back();
  with_storage(table, [&]<class T>(T) {
    launch_for(queue, spread_biases_kernel<T>, table.size(1) * buckets.size(0), table.data<T>(), buckets.data<float>(),
               table.size(1), buckets.size(0), biases);
  });
  return table.size(1) * buckets.size(0);
}

void tiled_attention(const Queue& queue, const KernelCall& call) {
  auto* ranges = workspace_of<KeyRange>(call, call.inputs[3].type.elements());
  auto* biases = reinterpret_cast<float*>(ranges + call.inputs[3].type.elements());
  find_key_ranges(queue, call, ranges);
  spread_biases(queue, call, biases);
  const AttentionShape shape(queue, call, ranges, biases);
  const int64_t heads = call.inputs[0].size(0) * shape.kv_heads * shape.group;
  with_storage(call.inputs[0], [&]<class T>(T) {
    launch(queue, attention_kernel<T>, heads * shape.tiles * shape.slabs, dim3(kThreads), shape,
           by_token<const T>(call.inputs[0]), by_token<const T>(call.inputs[1]), by_token<const T>(call.inputs[2]),
           by_token<T>(call.outputs[0]), call.outputs[1].data<float>());
  });
}

}  // namespace weft::cuda
