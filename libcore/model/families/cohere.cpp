#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_cohere(const Config& config) {
  config.allow_only("use_qk_norm", {"false"});
  Decoder cohere(config,
                 {.class_prefix = "",
                  .vocabulary = 256000,
                  .inner = 22528,
                  .context = 8192,
                  .hidden = 8192,
                  .blocks = 40,
                  .heads = 64,
                  .epsilon = 1e-5,
                  .tied = true,
                  .padding_token = 0,
                  .rotary = RotaryKeys{5e5}},
                 {.epsilon = "layer_norm_eps"});
  cohere.names.mlp_norm = "";
  cohere.norm = NormKind::kCentred;
  cohere.order = Decoder::Order::kParallel;
  cohere.rotates_neighbours = true;
  cohere.qkv_bias = cohere.output_bias = config.flag("attention_bias", false);
  cohere.logit_scale = config.positive("logit_scale", 0.0625);
  return cohere.describe();
}

}  // namespace weft
