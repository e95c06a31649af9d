#pragma once

#include <optional>

#include "model/layer_builder.hpp"

namespace weft {

inline constexpr int64_t kFurthestBucket = 1 << 16;

/// T5's learned biases. Near distances have a bucket each, and further ones share theirs on a logarithmic scale.
struct DistanceBuckets {
  std::string name;  ///< of the table. Layers that give the same one share it
  int64_t count, reach;
  float deviation;

  /// Keys ahead of the query have half of the buckets, where it sees them.
  [[nodiscard]] int64_t exact_distances(bool is_causal) const { return (is_causal ? count : count / 2) / 2; }
  /// The bucket of each distance from `reach` places back to as many ahead.
  [[nodiscard]] std::vector<float> of_distances(bool is_causal) const;
};

/// Grouped-query attention between its projections, as every family and layer file has it.
struct AttentionBlock {
  /// Of the query, key, value and output projections.
  std::array<std::string, 4> names;
  int64_t heads, kv_heads, head_dim;
  float deviation;
  std::optional<float> output_deviation = std::nullopt;
  bool qkv_bias = false, output_bias = false;
  bool stored_in_by_out = false;
  std::string fused_name = {};    ///< of one stored tensor that holds the first three side by side
  bool is_fused_by_head = false;  ///< that tensor has each key head's queries, key and value together
  /// Of the RMS norms that queries' and keys' heads go through, if they do.
  std::array<std::string, 2> head_norms = {};
  double head_norm_epsilon = 0;
  NormKind head_norm_kind = NormKind::kRms;
  std::optional<Constant> rotary_table = std::nullopt;  ///< it may be narrower than a head
  bool rotates_neighbours = false;                      ///< and not channels that lie half of those apart
  std::optional<double> scale = std::nullopt;           ///< by default, one over the root of head_dim
  double dropout = 0;
  AttentionMask mask = {};
  ScoreShaping shaping = {};
  std::optional<DistanceBuckets> buckets = std::nullopt;
  std::optional<float> query_deviation = std::nullopt;
  bool is_of_source = false;  ///< whether the keys are an encoder-decoder's source
  ValueId other = kNone;      ///< for cross-attention, what the keys and values are made from

  /// `x` is [batch, seq, hidden], and so is the result.
  ValueId build(LayerBuilder& b, ValueId x) const;
};

/// Llama's names for the projections.
std::array<std::string, 4> projection_names(const std::string& prefix);

}  // namespace weft
