#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_bloom(const Config& config) {
  Decoder bloom(config,
                {.class_prefix = "Bloom",
                 .vocabulary = 250880,
                 .inner = 0,
                 .context = 2048,
                 .hidden = 64,
                 .blocks = 2,
                 .heads = 8,
                 .epsilon = 1e-5,
                 .activation = ActivationKind::kGeluTanh,
                 .tied = true,
                 .rotary = std::nullopt},
                {.hidden = "n_embed",
                 .blocks = "n_layer",
                 .heads = "n_head",
                 .inner = "",
                 .epsilon = "layer_norm_epsilon",
                 .activation = "",
                 .kv_heads = "",
                 .head_dim = ""});
  bloom.names = {.base = "transformer.",
                 .embedding = "word_embeddings",
                 .embedding_norm = "word_embeddings_layernorm",
                 .final_norm = "ln_f",
                 .blocks = "h",
                 .attention = "self_attention",
                 .fused_qkv = "query_key_value",
                 .output = "dense",
                 .gate = "",
                 .up = "mlp.dense_h_to_4h",
                 .down = "mlp.dense_4h_to_h"};
  // With both, Transformers leaves out two of the biases.
  if (config.size("pretraining_tp", 1) > 1) config.allow_only("slow_but_exact", {"false"});
  bloom.norm = NormKind::kLayer;
  bloom.is_fused_by_head = bloom.qkv_bias = bloom.output_bias = bloom.mlp_bias = true;
  bloom.adds_to_normed_input = config.flag("apply_residual_connection_post_layernorm", false);
  bloom.shaping.alibi_heads = static_cast<int32_t>(bloom.heads);
  bloom.attention_output_dropout = bloom.mlp_output_dropout = config.probability("hidden_dropout", 0);
  return bloom.describe();
}

}  // namespace weft
