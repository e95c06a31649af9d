#pragma once

#include <optional>

#include "model/layer_builder.hpp"

namespace weft {

/// Grouped-query self-attention between its projections, as every family and layer file has it.
struct AttentionBlock {
  /// Of the query, key, value and output projections.
  std::array<std::string, 4> names;
  int64_t heads, kv_heads, head_dim;
  float deviation;
  std::optional<float> output_deviation = std::nullopt;
  bool qkv_bias = false, output_bias = false;
  bool stored_in_by_out = false;
  std::string fused_name = {};  ///< of one stored tensor that holds the first three side by side
  /// Of the RMS norms that queries' and keys' heads go through, if they do.
  std::array<std::string, 2> head_norms = {};
  double head_norm_epsilon = 0;
  std::optional<Constant> rotary_table = std::nullopt;
  std::optional<double> scale = std::nullopt;  ///< by default, one over the root of head_dim
  double dropout = 0;
  AttentionMask mask = {};

  /// `x` is [batch, seq, hidden], and so is the result.
  ValueId build(LayerBuilder& b, ValueId x) const;
};

/// Llama's names for the projections.
std::array<std::string, 4> projection_names(const std::string& prefix);

}  // namespace weft
