#include "model/blocks/latent_attention.hpp"

#include "graph/ops/latent.hpp"

namespace weft {

ValueId LatentAttentionBlock::build(LayerBuilder& b, ValueId x, const std::string& name,
                                    const Constant& rotary_table) const {
  constexpr double kLatentEpsilon = 1e-6;  // whatever the config has for its other norms
  const Dims hidden{{"hidden", b.type(x).shape.back()}};
  const auto by_query = [&](int64_t width) { return Dims{{"kv_heads", heads}, {"group", 1}, {"head_dim", width}}; };
  const auto rotated = [&](ValueId own, int64_t first) {
    return b.emit(PartialRope(first, is_interleaved), {own, b.constant(rotary_table), b.batch(batch::kPositions)});
  };
  const auto normed = [&](ValueId latent, const char* norm) {
    return b.norm(latent, name + norm, NormKind::kRms, kLatentEpsilon, "latent");
  };
  const auto resized = [&](ValueId own, int64_t width) {
    return b.type(own).shape.back() == width ? own : b.emit(Window(b.type(own).rank() - 1, 0, width), {own});
  };

  const Dims query_dims = by_query(plain_width + rotated_width);
  ValueId queries = kNone;
  if (query_latent == 0) {
    queries = b.linear(x, {name + ".q_proj", hidden, query_dims, deviation});
  } else {
    const Dims latent{{"latent", query_latent}};
    const ValueId narrow = normed(b.linear(x, {name + ".q_a_proj", hidden, latent, deviation, bias}), ".q_a_layernorm");
    queries = b.linear(narrow, {name + ".q_b_proj", latent, query_dims, deviation});
  }

  const std::string fused = name + ".kv_a_proj_with_mqa";
  const auto part_of_fused = [&](const char* part, int64_t start, int64_t width) {
    return b.linear(x, {fused + "." + part,
                        hidden,
                        {{part, width}},
                        deviation,
                        bias,
                        false,
                        Linear::Fused{fused, key_latent + rotated_width, start}});
  };
  const ValueId latent = part_of_fused("latent", 0, key_latent);
  const ValueId positional = rotated(part_of_fused("rotated", key_latent, rotated_width), 0);
  const ValueId both =
      b.linear(normed(latent, ".kv_a_layernorm"), {name + ".kv_b_proj",
                                                   {{"latent", key_latent}},
                                                   {{"kv_heads", heads}, {"head_dim", plain_width + value_width}},
                                                   deviation});

  // Attention's kernels take heads of one width, so the narrower are padded with zeros.
  const int64_t width = std::max(plain_width + rotated_width, value_width);
  queries = resized(rotated(queries, plain_width), width);
  const ValueId keys = b.emit(JoinKeys(plain_width, width), {both, positional});
  const ValueId values = b.emit(Window(3, plain_width, width), {both});
  return b.linear(resized(b.attention(queries, keys, values, {static_cast<float>(scale), static_cast<float>(dropout)}),
                          value_width),
                  {name + ".o_proj", by_query(value_width), hidden, deviation, bias});
}

}  // namespace weft
