#pragma once

#include <fmt/format.h>

#include "graph/op.hpp"
#include "graph/ops/scores.hpp"

namespace weft {

/// (q, k, v, positions, slots, the cache's keys, its values) -> output. The first three are as for Attention, but each
/// token stands alone: it goes on the text in its slot of the cache, which is [slots, kv_heads, positions, head_dim].
///
/// It first writes every token's key and value into the cache, and so changes its last two inputs. A token then sees
/// its slot up to its own position. Padding has a negative slot, writes nothing and gives zeros. It has no gradient.
struct CachedAttention final : NamedOp<CachedAttention> {
  static constexpr std::string_view kName = "cached_attention";
  float scale;
  int64_t window;  ///< as an AttentionMask's
  ScoreShaping shaping;

  CachedAttention(float score_scale, int64_t reach, ScoreShaping own = {})
      : scale(score_scale), window(reach), shaping(own) {}
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("scale {}{}{}", scale, shaping.text(), window > 0 ? fmt::format(", window {}", window) : "");
  }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return operand < 3 && width == token_width(inputs[operand]);
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"bskgd", "bskd", "bskd", "bs", "bs", "nkpd", "nkpd"}, {"bskgd"}, {inputs.at(0).dtype}, "bsdnp"};
  }
};

}  // namespace weft
