#include <cmath>

#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gpt2(const Config& config) {
  config.allow_only("add_cross_attention", {"false"});
  Decoder gpt2(config,
               {.class_prefix = "GPT2",
                .vocabulary = 50257,
                .inner = 0,
                .context = 1024,
                .hidden = 768,
                .blocks = 12,
                .heads = 12,
                .epsilon = 1e-5,
                .activation = ActivationKind::kGeluTanh,
                .tied = true,
                .rotary = std::nullopt},
               kGpt2Keys);
  gpt2.names = {.base = "transformer.",
                .embedding = "wte",
                .positions = "wpe",
                .final_norm = "ln_f",
                .blocks = "h",
                .attention_norm = "ln_1",
                .mlp_norm = "ln_2",
                .attention = "attn",
                .fused_qkv = "c_attn",
                .output = "c_proj",
                .gate = "",
                .up = "mlp.c_fc",
                .down = "mlp.c_proj"};
  gpt2.norm = NormKind::kLayer;
  gpt2.context_is_limit = gpt2.stored_in_by_out = gpt2.qkv_bias = gpt2.output_bias = gpt2.mlp_bias = true;
  gpt2.output_deviation = gpt2.deviation / std::sqrt(2 * static_cast<float>(gpt2.blocks));
  gpt2.embedding_dropout = config.probability("embd_pdrop", 0.1);
  gpt2.attention_dropout = config.probability("attn_pdrop", 0.1);
  gpt2.attention_output_dropout = gpt2.mlp_output_dropout = config.probability("resid_pdrop", 0.1);
  for (int depth = 1; double& scale : gpt2.score_scales) {
    if (!config.flag("scale_attn_weights", true)) scale = 1;
    if (config.flag("scale_attn_by_inverse_layer_idx", false)) scale /= depth++;
  }
  return gpt2.describe();
}

}  // namespace weft
