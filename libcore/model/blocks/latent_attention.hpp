#pragma once

#include "model/layer_builder.hpp"

namespace weft {

/// DeepSeek's attention. Keys, values and perhaps queries go through a narrow latent, and positions are in a few more
/// channels, of which all heads' keys share one set.
struct LatentAttentionBlock {
  int64_t heads;
  int64_t query_latent;  ///< 0 for none
  int64_t key_latent;
  int64_t plain_width, rotated_width, value_width;  ///< of a head
  bool is_interleaved, bias;
  float deviation;
  double scale, dropout;

  /// `x` is [batch, seq, hidden], and so is the result.
  ValueId build(LayerBuilder& b, ValueId x, const std::string& name, const Constant& rotary_table) const;
};

}  // namespace weft
