#include "model/blocks/attention.hpp"

#include <cmath>

#include "graph/ops/rope.hpp"

namespace weft {

ValueId AttentionBlock::build(LayerBuilder& b, ValueId x) const {
  const Dims width{{"hidden", b.type(x).shape.back()}};
  const Dims key_dims{{"kv_heads", kv_heads}, {"head_dim", head_dim}};
  const Dims query_dims{{"kv_heads", kv_heads}, {"group", heads / kv_heads}, {"head_dim", head_dim}};
  const std::array<int64_t, 3> fused_starts{0, heads * head_dim, (heads + kv_heads) * head_dim};
  std::array<ValueId, 3> qkv{};
  for (size_t i = 0; i < qkv.size(); ++i) {
    Linear linear{names[i], width, i == 0 ? query_dims : key_dims, deviation, qkv_bias, stored_in_by_out};
    if (!fused_name.empty()) linear.fused = {fused_name, (heads + 2 * kv_heads) * head_dim, fused_starts[i]};
    qkv[i] = b.linear(x, linear);
    if (i >= head_norms.size()) break;
    if (!head_norms[i].empty()) qkv[i] = b.norm(qkv[i], head_norms[i], NormKind::kRms, head_norm_epsilon, "head_dim");
    if (rotary_table) qkv[i] = b.emit(Rope(), {qkv[i], b.constant(*rotary_table), b.batch(batch::kPositions)});
  }
  const ValueId mixed = b.attention(qkv[0], qkv[1], qkv[2], scale.value_or(1 / std::sqrt(head_dim)), dropout, mask);
  return b.linear(mixed,
                  {names[3], query_dims, width, output_deviation.value_or(deviation), output_bias, stored_in_by_out});
}

std::array<std::string, 4> projection_names(const std::string& prefix) {
  return {prefix + ".q_proj", prefix + ".k_proj", prefix + ".v_proj", prefix + ".o_proj"};
}

}  // namespace weft
