#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// Which tokens of its own segment a token sees.
struct AttentionMask {
  bool is_causal = true;  ///< none after itself
  int64_t window = 0;     ///< none this many places back, or more; 0 for no such limit

  auto operator<=>(const AttentionMask&) const = default;
};

struct AttentionOptions {
  float scale = 1;
  /// The weight of query i and key j uses draw32(key, j), where key is dropout_key folded with the key head, the
  /// place in its group, and i.
  float dropout = 0;
  uint64_t site = 0;
  bool packed = false;  ///< whether a row may be anything but one segment and then padding
  AttentionMask mask = {};
};

/// What attention and its gradient share. Queries are [batch, seq, kv_heads, group, head_dim], and keys and
/// values [batch, seq, kv_heads, head_dim]. Padding sees nothing and gives zeros.
struct AttentionOp : Op {
  AttentionOptions options;

  explicit AttentionOp(AttentionOptions attention_options) : options(attention_options) {}
  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override;
};

/// (q, k, v, segments, rows) -> (output, each query's log-sum-exp [batch, kv_heads, group, seq]).
struct Attention final : AttentionOp {
  static constexpr std::string_view kName = "attention";

  using AttentionOp::AttentionOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  void differentiate(Gradient& gradient) const override;
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;
};

/// (q, k, v, segments, rows, output, log-sum-exp, incoming) -> the gradients of q, k and v.
struct AttentionGrad final : AttentionOp {
  static constexpr std::string_view kName = "attention_grad";

  using AttentionOp::AttentionOp;
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& inputs) const override;
  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override;
};

}  // namespace weft
