#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gpt_neox(const Config& config) {
  Decoder neox(config,
               {.class_prefix = "GPTNeoX",
                .vocabulary = 50432,
                .inner = 24576,
                .context = 2048,
                .hidden = 6144,
                .blocks = 44,
                .heads = 64,
                .epsilon = 1e-5,
                .activation = ActivationKind::kGeluErf,
                .rotary = RotaryKeys{.theta_key = "rotary_emb_base", .share_key = "rotary_pct", .share = 0.25}},
               {.epsilon = "layer_norm_eps", .kv_heads = "", .head_dim = ""});
  neox.names = {.base = "gpt_neox.",
                .embedding = "embed_in",
                .final_norm = "final_layer_norm",
                .head = "embed_out",
                .attention = "attention",
                .fused_qkv = "query_key_value",
                .output = "dense",
                .gate = "",
                .up = "mlp.dense_h_to_4h",
                .down = "mlp.dense_4h_to_h"};
  neox.norm = NormKind::kLayer;
  if (config.flag("use_parallel_residual", true)) neox.order = Decoder::Order::kParallel;
  neox.is_fused_by_head = neox.mlp_bias = true;
  neox.qkv_bias = neox.output_bias = config.flag("attention_bias", true);
  neox.embedding_dropout = neox.attention_output_dropout = neox.mlp_output_dropout =
      config.probability("hidden_dropout", 0);
  return neox.describe();
}

}  // namespace weft
