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
      store(kept, score);
      store(kept * load(gradient) - weight * along, gradient);
    }
  }
}

template <class T>
void differentiate_tile(const KernelCall& call, const Head& head, const QueryTile& tile, const Scratch& scratch) {
  const float scale = call.op_as<AttentionOp>().options.scale;
  const TokenRows<T> outputs = head.queries_in<T>(call.inputs[5], tile.first);
  const TokenRows<T> incoming = head.queries_in<T>(call.inputs[7], tile.first);
  pack_rows(head.queries_in<T>(call.inputs[0], tile.first), tile.count, head, scale, scratch.queries);
  pack_rows(incoming, tile.count, head, 1, scratch.incoming);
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
    tile.score(key, scratch.keys + row, head, scratch.queries_by_column, scratch.scores);
    tile.mask(key, scratch.scores);
    tile.score(key, scratch.values + row, head, scratch.incoming_by_column, scratch.score_gradients);
    differentiate_softmax(tile, key, scratch, log_sums.data(), alongs.data());
    tile.gather(key, scratch.keys + row, head, scratch.score_gradients, scratch.result);
    tile.scatter(key, scratch.scores, scratch.incoming, head, scratch.value_gradients + row);
    tile.scatter(key, scratch.score_gradients, scratch.queries, head, scratch.key_gradients + row);
  }
  unpack_columns(
      scratch, head, tile.count, [&](int64_t /*query*/) { return scale; },
      head.queries_in<T>(call.outputs[0], tile.first));
}

template <class T>
void unpack_rows(const float* packed, const Head& head, TokenRows<T> out) {
  for (int64_t row = 0; row < head.length; ++row) {
    for_each_span(head.width, [&](auto span) HWY_ATTR { span.put(span.get(packed + row * head.padded), out[row]); });
  }
}

/// One thread takes a key head with all its query heads, so the keys' gradients add up in one order.
void attention_grad_kernel(const KernelCall& call) {
  const Tensor& queries = call.inputs[0];
  const int64_t group = queries.size(3);
  with_storage(queries, [&]<class T>(T) {
    for_each_head(call, queries.size(0) * queries.size(2),
                  [&](int64_t index, bool /*is_first*/, const Scratch& scratch) {
                    const Head shared(queries, index * group);
                    pack_keys_and_values<T>(call, shared, scratch);
                    for (float* sums : {scratch.key_gradients, scratch.value_gradients}) {
                      std::fill_n(sums, round_up(shared.length, kTile) * shared.padded, 0.0F);
                    }
                    for (int64_t member = 0; member < group; ++member) {
                      const Head head(queries, index * group + member);
                      for (QueryTile tile(call, head); tile.count > 0; tile.advance())
                        differentiate_tile<T>(call, head, tile, scratch);
                    }
                    unpack_rows(scratch.key_gradients, shared, shared.keys_in<T>(call.outputs[1]));
                    unpack_rows(scratch.value_gradients, shared, shared.keys_in<T>(call.outputs[2]));
                  });
  });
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
