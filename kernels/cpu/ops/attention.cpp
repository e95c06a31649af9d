#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/attention.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/attention-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// Turns a tile of scores into weights under each query's running peak, and rescales what was summed under the old.
void update_softmax(const QueryTile& tile, int64_t first_key, const Scratch& scratch, int64_t width, float* peaks,
                    float* sums) {
  for (int64_t lane = 0; lane < kTile; lane += kLanes) {
    const int64_t keys = tile.keys_for(first_key, lane);
    float* scores = scratch.scores + lane;
    const Vec before = load(peaks + lane);
    std::array<Vec, 2> highest{before, before};
    for (int64_t key = 0; key < keys; key += 2) {
      highest[0] = hn::Max(highest[0], load(scores + key * kTile));
      highest[1] = hn::Max(highest[1], load(scores + (key + 1) * kTile));
    }
    const Vec peak = hn::Max(highest[0], highest[1]);
    const Vec rescale = exp(before - peak);
    Vec sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = exp(load(scores + key * kTile) - peak);
      sum = sum + weight;
      store(tile.drops() ? weight * tile.dropout(first_key + key, lane) : weight, scores + key * kTile);
    }
    store(peak, peaks + lane);
    store(hn::MulAdd(load(sums + lane), rescale, sum), sums + lane);
    for (float* out = scratch.result + lane; out < scratch.result + width * kTile; out += kTile)
      store(load(out) * rescale, out);
  }
}

template <class T>
void attend_tile(const KernelCall& call, const Head& head, const QueryTile& tile, const Scratch& scratch) {
  const int64_t width = head.width;
  pack_rows(head.queries_in<T>(call.inputs[0], tile.first), tile.count, head, scratch.result, scratch.queries);
  pack_columns(scratch.queries, head, scratch.queries_by_column);
  std::fill_n(scratch.result, head.padded * kTile, 0.0F);
  std::array<float, kTile> peaks{};
  std::array<float, kTile> sums{};
  peaks.fill(std::numeric_limits<float>::lowest());  // finite, so that a query that sees nothing yet gives no NaN

  for (int64_t key = tile.first_key; key < tile.end_key; key += kTile) {
    tile.score(key, scratch.keys + key * head.padded, head, scratch.queries_by_column,
               call.op_as<AttentionOp>().options.scale, scratch.scores);
    tile.shape_and_mask(key, scratch);
    update_softmax(tile, key, scratch, width, peaks.data(), sums.data());
    tile.gather(key, scratch.values + key * head.padded, head, scratch.scores, scratch.result);
  }
  float* log_sums = call.outputs[1].data<float>() + head.statistics_at(tile.first);
  const TokenRows<T> out = head.queries_in<T>(call.outputs[0], tile.first);
  for (int64_t query = 0; query < tile.count; ++query) {
    const float sum = sums.at(query);
    log_sums[query] = sum == 0 ? 0 : peaks.at(query) + std::log(sum);
  }
  unpack_columns(scratch, head, tile.count, [&](int64_t query) { return sums[query] == 0 ? 0 : 1 / sums[query]; }, out);
}

void attention_kernel(const KernelCall& call) {
  const Tensor& queries = call.inputs[0];
  const int64_t group = queries.size(3);
  with_storage(queries, [&]<class T>(T) {
    const auto attend = [&](int64_t index, bool is_first, const Team& team, const Scratch& scratch) {
      const Head head(call, index);
      if (is_first || index % group == 0) pack_keys_and_values<T>(call, head, scratch);
      for (QueryTile tile(call, head); tile.count > 0; tile.advance()) {
        if (tile.is_of(team)) attend_tile<T>(call, head, tile, scratch);
      }
    };
    for_each_head(call, queries.size(0) * queries.size(2) * group, attend, [](int64_t, const Team&, const Scratch&) {});
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(attention)

KernelList attention_kernels() { return {{Attention::kName, attention}}; }

}  // namespace weft::cpu
#endif
