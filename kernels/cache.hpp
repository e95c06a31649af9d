#pragma once

#include "graph/ops/cached_attention.hpp"
#include "kernels/support.hpp"

namespace weft {

/// Where a CachedAttention's heads lie, for the kernels of every device.
template <class T>
struct CachedHeads {
  explicit CachedHeads(const KernelCall& call)
      : tokens(call.inputs[3].type.elements()),
        key_heads(call.inputs[0].size(2)),
        group(call.inputs[0].size(3)),
        width(call.inputs[0].size(4)),
        capacity(call.inputs[5].size(2)),
        window(call.op_as<CachedAttention>().window),
        scale(call.op_as<CachedAttention>().scale),
        shaping(call.op_as<CachedAttention>().shaping),
        queries(call.inputs[0].data<T>()),
        keys(call.inputs[1].data<T>()),
        values(call.inputs[2].data<T>()),
        query_stride(call.inputs[0].stride(key_heads * group * width)),
        key_stride(call.inputs[1].stride(key_heads * width)),
        value_stride(call.inputs[2].stride(key_heads * width)),
        positions(call.inputs[3].data<int32_t>()),
        slots(call.inputs[4].data<int32_t>()),
        cached_keys(call.inputs[5].data<T>()),
        cached_values(call.inputs[6].data<T>()),
        out(call.outputs[0].data<T>()) {}

  /// Where in the cache one key head of the token's text starts.
  [[nodiscard]] WEFT_PORTABLE int64_t start_of(int64_t token, int64_t key_head) const {
    return (slots[token] * key_heads + key_head) * capacity * width;
  }
  /// The token sees the positions from the first of these to before the second. Padding sees none.
  [[nodiscard]] WEFT_PORTABLE int64_t first_seen(int64_t token) const {
    return window > 0 && end_seen(token) > window ? end_seen(token) - window : 0;
  }
  [[nodiscard]] WEFT_PORTABLE int64_t end_seen(int64_t token) const {
    return slots[token] < 0 ? 0 : positions[token] + 1;
  }

  [[nodiscard]] WEFT_PORTABLE float score(float product, int64_t token, int64_t head, int64_t position) const {
    return shaped_score(shaping, product * scale, alibi_slope(shaping, head), positions[token] - position);
  }

  int64_t tokens, key_heads, group, width, capacity, window;
  float scale;
  ScoreShaping shaping;
  const T *queries, *keys, *values;
  int64_t query_stride, key_stride, value_stride;
  const int32_t *positions, *slots;
  T *cached_keys, *cached_values, *out;
};

}  // namespace weft
