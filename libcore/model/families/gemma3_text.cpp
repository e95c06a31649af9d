#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gemma3_text(const Config& config) {
  config.allow_only("attn_logit_softcapping");
  Decoder gemma(config,
                {.class_prefix = "Gemma3Text",
                 .vocabulary = 262208,
                 .inner = 9216,
                 .context = 131072,
                 .kv_heads = 4,
                 .head_dim = 256,
                 .hidden = 2304,
                 .blocks = 26,
                 .heads = 8,
                 .activation = ActivationKind::kGeluTanh,
                 .tied = true,
                 .padding_token = 0,
                 .rotary = RotaryKeys{.theta = 1e6, .layer_type = "full_attention"}},
                {.activation = "hidden_activation"});
  make_gemma(gemma, config, config.size("sliding_window_pattern", 6));
  gemma.rotary_of_windows =
      read_rotary(config, gemma.head_dim, {.theta_key = "rope_local_base_freq", .layer_type = "sliding_attention"});
  gemma.normalises_heads = true;
  if (config.has("final_logit_softcapping"))
    gemma.logit_cap = static_cast<float>(config.positive("final_logit_softcapping"));
  return gemma.describe();
}

}  // namespace weft
