#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cache.hpp"
#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void store_in_cache(const CachedHeads<T>& op, int64_t token) {
  if (op.slots[token] < 0) return;
  for (int64_t head = 0; head < op.key_heads; ++head) {
    const int64_t place = op.start_of(token, head) + op.positions[token] * op.width;
    std::copy_n(op.keys + token * op.key_stride + head * op.width, op.width, op.cached_keys + place);
    std::copy_n(op.values + token * op.value_stride + head * op.width, op.width, op.cached_values + place);
  }
}

/// `room` holds a sum for each channel, and then a weight for each position.
template <class T>
void attend_to_cache(const CachedHeads<T>& op, int64_t token, int64_t head, float* room) {
  T* out = op.out + (token * op.key_heads * op.group + head) * op.width;
  const int64_t seen = op.end_seen(token) - op.first_seen(token);
  if (seen == 0) return std::fill(out, out + op.width, T{});
  const int64_t start = op.start_of(token, head / op.group) + op.first_seen(token) * op.width;
  const T* query = op.queries + token * op.query_stride + head * op.width;
  float* sums = room;
  float* weights = room + op.width;

  float highest = kMinusInfinity;
  for (int64_t i = 0; i < seen; ++i) {
    const T* key = op.cached_keys + start + i * op.width;
    Vec score = splat(0);
    for_each_span(op.width, [&](auto span) HWY_ATTR { score = hn::MulAdd(span.get(query), span.get(key), score); });
    weights[i] = op.score(sum_of(score), token, head, op.first_seen(token) + i);
    highest = std::max(highest, weights[i]);
  }
  Vec total = splat(0);
  for_each_span(seen, [&](auto span) HWY_ATTR {
    const Vec weight = span.inside_or(exp(span.get(weights) - splat(highest)), 0);
    span.put(weight, weights);
    total = total + weight;
  });
  std::fill_n(sums, op.width, 0.0F);
  for (int64_t i = 0; i < seen; ++i) {
    const T* value = op.cached_values + start + i * op.width;
    const Vec weight = splat(weights[i]);
    for_each_span(op.width,
                  [&](auto span) HWY_ATTR { span.put(hn::MulAdd(weight, span.get(value), span.get(sums)), sums); });
  }
  const Vec share = splat(1 / sum_of(total));
  for_each_span(op.width, [&](auto span) HWY_ATTR { span.put(span.get(sums) * share, out); });
}

void cached_attention_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) {
    const CachedHeads<T> op(call);
    parallel_rows(op.tokens, op.key_heads * op.width, [&](int64_t token) { store_in_cache(op, token); });
    const int64_t queries = op.key_heads * op.group * op.tokens;
    const int parts = parts_for(queries, op.capacity * op.width);
    const int64_t room = op.width + op.capacity;
    auto* rooms = workspace_of<float>(call, parts * room);
    // Head by head, so that the threads have like shares of long texts and of short ones.
    parallel_parts(parts, queries, [&](int64_t begin, int64_t end, int part) {
      for (int64_t query = begin; query < end; ++query)
        attend_to_cache(op, query % op.tokens, query / op.tokens, rooms + part * room);
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(cached_attention)

KernelList cached_attention_kernels() { return {{CachedAttention::kName, cached_attention}}; }

}  // namespace weft::cpu
#endif
