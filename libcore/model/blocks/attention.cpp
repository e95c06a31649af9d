#include "model/blocks/attention.hpp"

#include <cmath>

#include "graph/ops/latent.hpp"
#include "graph/ops/rope.hpp"

namespace weft {

/// The logarithm is in fp32, as in Transformers, since some distances lie right on a bucket's edge.
std::vector<float> DistanceBuckets::of_distances(bool is_causal) const {
  const int64_t each_way = is_causal ? count : count / 2;
  const int64_t exact = exact_distances(is_causal);
  const auto whole_range = static_cast<float>(std::log(static_cast<double>(reach) / static_cast<double>(exact)));
  std::vector<float> buckets;
  for (int64_t ahead = -reach; ahead <= reach; ++ahead) {
    const int64_t distance = is_causal ? std::max<int64_t>(0, -ahead) : std::abs(ahead);
    int64_t bucket = distance;
    if (distance >= exact) {
      const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / whole_range;
      bucket = std::min(each_way - 1, exact + static_cast<int64_t>(share * static_cast<float>(each_way - exact)));
    }
    buckets.push_back(static_cast<float>(bucket + (!is_causal && ahead > 0 ? each_way : 0)));
  }
  return buckets;
}

ValueId AttentionBlock::build(LayerBuilder& b, ValueId x) const {
  const Dims width{{"hidden", b.type(x).shape.back()}};
  const Dims key_dims{{"kv_heads", kv_heads}, {"head_dim", head_dim}};
  const Dims query_dims{{"kv_heads", kv_heads}, {"group", heads / kv_heads}, {"head_dim", head_dim}};
  const int64_t fused_width = (heads + 2 * kv_heads) * head_dim;
  const int64_t groups = is_fused_by_head ? kv_heads : 1;
  const std::array<int64_t, 3> fused_starts{0, heads / groups * head_dim, (heads + kv_heads) / groups * head_dim};
  std::array<ValueId, 3> qkv{};
  for (size_t i = 0; i < qkv.size(); ++i) {
    const ValueId input = i > 0 && other != kNone ? other : x;
    Linear linear{names[i],
                  {{"hidden", b.type(input).shape.back()}},
                  i == 0 ? query_dims : key_dims,
                  i == 0 ? query_deviation.value_or(deviation) : deviation,
                  qkv_bias,
                  stored_in_by_out};
    if (!fused_name.empty())
      linear.fused = {fused_name, fused_width, fused_starts[i], groups > 1 ? fused_width / groups : 0};
    qkv[i] = b.linear(input, linear);
    if (i >= head_norms.size()) break;
    if (!head_norms[i].empty()) qkv[i] = b.norm(qkv[i], head_norms[i], head_norm_kind, head_norm_epsilon, "head_dim");
    if (!rotary_table) continue;
    const Values operands{qkv[i], b.constant(*rotary_table), b.batch(batch::kPositions)};
    const bool is_plain = !rotates_neighbours && rotary_table->shape[1] == head_dim;
    qkv[i] = is_plain ? b.emit(Rope(), operands) : b.emit(PartialRope(0, rotates_neighbours), operands);
  }
  Values biases;
  if (buckets) {
    const Storage storage{buckets->name, {buckets->count, kv_heads}};
    const Dims dims{{"buckets", buckets->count}, {"kv_heads", kv_heads}};
    biases = {b.not_of_blocks(b.parameter({buckets->name, dims, storage, {0, buckets->deviation}})),
              b.constant({fmt::format("buckets.{}.{}.{}", buckets->count, buckets->reach, mask.is_causal),
                          {2 * buckets->reach + 1},
                          std::bind_front(&DistanceBuckets::of_distances, *buckets, mask.is_causal)})};
  }
  const AttentionOptions options{.scale = static_cast<float>(scale.value_or(1 / std::sqrt(head_dim))),
                                 .dropout = static_cast<float>(dropout),
                                 .mask = mask,
                                 .queries = other != kNone ? Queries::kOther : Queries::kAll,
                                 .shaping = shaping};
  const ValueId mixed =
      b.attention(qkv[0], qkv[1], qkv[2], options, is_of_source ? batch::kSourceSegments : batch::kSegments, biases);
  return b.linear(mixed,
                  {names[3], query_dims, width, output_deviation.value_or(deviation), output_bias, stored_in_by_out});
}

std::array<std::string, 4> projection_names(const std::string& prefix) {
  return {prefix + ".q_proj", prefix + ".k_proj", prefix + ".v_proj", prefix + ".o_proj"};
}

}  // namespace weft
