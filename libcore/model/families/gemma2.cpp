#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gemma2(const Config& config) {
  Decoder gemma(config,
                {.class_prefix = "Gemma2",
                 .vocabulary = 256000,
                 .inner = 9216,
                 .context = 8192,
                 .kv_heads = 4,
                 .head_dim = 256,
                 .hidden = 2304,
                 .blocks = 26,
                 .heads = 8,
                 .activation = ActivationKind::kGeluTanh,
                 .tied = true,
                 .padding_token = 0},
                {.activation = "hidden_activation"});
  make_gemma(gemma, config, 2);
  const auto cap = [&](const char* key, double usual) {
    return static_cast<float>(config.is_null(key) ? 0 : config.positive(key, usual));
  };
  gemma.shaping.cap = cap("attn_logit_softcapping", 50);
  gemma.logit_cap = cap("final_logit_softcapping", 30);
  return gemma.describe();
}

}  // namespace weft
