#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/attention_grad.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// From the scores and the weights' gradient, leaves the weights (after dropout) and the scores' gradient.
void differentiate_softmax(const QueryTile& tile, int64_t first_key, const Scratch& scratch, const float* log_sums,
                           const float* alongs) {
  for (int64_t lane = 0; lane < kTile; lane += kLanes) {
    const int64_t keys = tile.keys_for(first_key, lane);
    const Vec log_sum = load(log_sums + lane);
    const Vec along = load(alongs + lane);
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scratch.scores + key * kTile + lane;
      float* gradient = scratch.score_gradients + key * kTile + lane;
      const Vec weight = exp(load(score) - log_sum);
      const Vec kept = tile.drops() ? weight * tile.dropout(first_key + key, lane) : weight;
      const Vec of_shaped = kept * load(gradient) - weight * along;
      store(tile.cap() > 0 ? of_shaped * soft_cap_slope(load(score), tile.cap()) : of_shaped, gradient);
      store(kept, score);
    }
  }
}

template <class T>
void differentiate_tile(const KernelCall& call, const Head& head, const QueryTile& tile, const Scratch& scratch) {
  const float scale = call.op_as<AttentionOp>().options.scale;
  const TokenRows<T> outputs = head.queries_in<T>(call.inputs[5], tile.first);
  const TokenRows<T> incoming = head.queries_in<T>(call.inputs[7], tile.first);
  pack_rows(head.queries_in<T>(call.inputs[0], tile.first), tile.count, head, scratch.result, scratch.queries);
  pack_rows(incoming, tile.count, head, scratch.result, scratch.incoming);
  pack_columns(scratch.queries, head, scratch.queries_by_column);
  pack_columns(scratch.incoming, head, scratch.incoming_by_column);
  std::fill_n(scratch.result, head.padded * kTile, 0.0F);

  std::array<float, kTile> log_sums{};
  std::array<float, kTile> alongs{};  // each query's output times its gradient
  std::copy_n(call.inputs[6].data<float>() + head.statistics_at(tile.first), tile.count, log_sums.begin());
  for (int64_t query = 0; query < tile.count; ++query) {
    Vec sum = splat(0);
    for_each_span(head.width, [&](auto span) HWY_ATTR {
      sum = hn::MulAdd(span.get(outputs[query]), span.get(incoming[query]), sum);
    });
    alongs.at(query) = sum_of(sum);
  }

  for (int64_t key = tile.first_key; key < tile.end_key; key += kTile) {
    const int64_t row = key * head.padded;
    tile.score(key, scratch.keys + row, head, scratch.queries_by_column, scale, scratch.scores);
    tile.shape_and_mask(key, scratch);
    tile.score(key, scratch.values + row, head, scratch.incoming_by_column, 1, scratch.score_gradients);
    differentiate_softmax(tile, key, scratch, log_sums.data(), alongs.data());
    if (float* sums = scratch.bias_gradients; sums != nullptr) {
      tile.for_each_vector(key, [&](int64_t at, int64_t back) HWY_ATTR {
        store(load(sums + back) + load(scratch.score_gradients + at), sums + back);
      });
    }
    tile.gather(key, scratch.keys + row, head, scratch.score_gradients, scratch.result);
    tile.scatter(key, scratch.scores, scratch.incoming, head, 1, scratch.value_gradients + row);
    tile.scatter(key, scratch.score_gradients, scratch.queries, head, scale, scratch.key_gradients + row);
  }
  unpack_columns(
      scratch, head, tile.count, [&](int64_t /*query*/) { return scale; },
      head.queries_in<T>(call.outputs[0], tile.first));
}

/// Writes a member's share of the rows, each the sum of all members' in their order. Rows past `reach` are zero.
template <class T>
void unpack_sums(const float* packed, const Head& head, const Team& team, int64_t reach, TokenRows<T> out) {
  for (int64_t row = head.keys * team.member / team.size; row < head.keys * (team.member + 1) / team.size; ++row) {
    for_each_span(head.width, [&](auto span) HWY_ATTR {
      Vec sum = splat(0);
      for (int64_t member = 0; member < team.size && row < reach; ++member)
        sum = sum + span.get(packed + member * team.scratch_floats + row * head.padded);
      span.put(sum, out[row]);
    });
  }
}

/// A key head's term of the table's gradient, from all members' sums by distance.
void sum_by_bucket(const KernelCall& call, const Head& head, const Team& team, const Scratch& scratch,
                   std::span<float> term) {
  std::ranges::fill(term, 0.0F);
  for_each_distance(call, head, [&](int64_t back, int64_t bucket) {
    for (int64_t member = 0; member < team.size; ++member)
      term[bucket] += scratch.bias_gradients[member * team.scratch_floats + back];
  });
}

/// `terms` is [batch, kv_heads, buckets].
void sum_table_gradient(const KernelCall& call, const float* terms) {
  const Tensor& out = call.outputs[3];
  const float* addend = call.addends[3].data<float>();
  for (int64_t at = 0; at < out.type.elements(); ++at) {
    float sum = addend != nullptr ? addend[at] : 0;
    for (int64_t row = 0; row < call.inputs[0].size(0); ++row)
      sum += terms[(row * out.size(1) + at % out.size(1)) * out.size(0) + at / out.size(1)];
    out.data<float>()[at] = sum;
  }
}

/// A team takes a key head with all its query heads, so the keys' gradients add up in one order.
void attention_grad_kernel(const KernelCall& call) {
  const Tensor& queries = call.inputs[0];
  const int64_t group = queries.size(3);
  const int64_t reach = keys_in_reach(call);
  const int64_t key_heads = queries.size(0) * queries.size(2);
  const int64_t buckets = has_table(call) ? call.outputs[3].size(0) : 0;
  float* terms =
      call.workspace.data<float>() + call.workspace.type.bytes() / size_of(DType::kF32) - key_heads * buckets;
  with_storage(queries, [&]<class T>(T) {
    const auto differentiate = [&](int64_t index, bool /*is_first*/, const Team& team, const Scratch& scratch) {
      const Head shared(call, index * group);
      pack_keys_and_values<T>(call, shared, scratch);
      for (float* sums : {scratch.key_gradients, scratch.value_gradients})
        std::fill_n(sums, round_up(reach, kTile) * shared.padded, 0.0F);
      if (buckets > 0)
        for_each_distance(call, shared, [&](int64_t back, int64_t) { scratch.bias_gradients[back] = 0; });
      for (int64_t member = 0; member < group; ++member) {
        const Head head(call, index * group + member);
        for (QueryTile tile(call, head); tile.count > 0; tile.advance()) {
          if (tile.is_of(team)) differentiate_tile<T>(call, head, tile, scratch);
        }
      }
    };
    const auto merge = [&](int64_t index, const Team& team, const Scratch& scratch) {
      const Head shared(call, index * group);
      unpack_sums(scratch.key_gradients, shared, team, reach, shared.keys_in<T>(call.outputs[1]));
      unpack_sums(scratch.value_gradients, shared, team, reach, shared.keys_in<T>(call.outputs[2]));
      if (buckets > 0 && team.member == 0)
        sum_by_bucket(call, shared, team, scratch, {terms + index * buckets, terms + (index + 1) * buckets});
    };
    for_each_head(call, key_heads, differentiate, merge);
  });
  if (buckets > 0) sum_table_gradient(call, terms);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(attention_grad)

KernelList attention_grad_kernels() { return {{AttentionGrad::kName, attention_grad}}; }

}  // namespace weft::cpu
#endif
