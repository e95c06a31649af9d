#pragma once

#include "model/layer_builder.hpp"

namespace weft {

/// Llama's shape, which later families share: RMS norms before grouped-query attention with RoPE, and a gated MLP.
struct Decoder {
  /// What a family's config class takes for an absent key.
  struct Defaults {
    int64_t vocabulary, inner, context;
    int64_t kv_heads = 0;  ///< 0 for as many as the query heads
    int64_t head_dim = 0;  ///< 0 for the width over the heads
  };

  /// Reads the keys that all these families have.
  Decoder(const Config& config, const Defaults& defaults);

  /// For use_sliding_window, sliding_window, max_window_layers and layer_types, as Qwen has them.
  void read_windows_by_layer(const Config& config);

  [[nodiscard]] ModelSpec describe() const;

  int64_t vocabulary, context, hidden, inner, blocks, heads, kv_heads, head_dim;
  double epsilon, attention_dropout;
  float deviation;
  ActivationKind activation;
  bool tied;
  std::vector<float> frequencies;
  int64_t padding_row;

  // What families differ in.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool normalises_heads = false;  ///< of queries and keys, before RoPE
  std::vector<int64_t> windows;   ///< for each block, how many tokens a query sees, with itself; 0 for all
};

/// sliding_window, which is 4,096 if the key is absent, and none, as 0, if it is null.
int64_t read_window(const Config& config);

}  // namespace weft
