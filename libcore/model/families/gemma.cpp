#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gemma(const Config& config) {
  Decoder gemma(config, {.class_prefix = "Gemma",
                         .vocabulary = 256000,
                         .inner = 24576,
                         .context = 8192,
                         .kv_heads = 16,
                         .head_dim = 256,
                         .hidden = 3072,
                         .blocks = 28,
                         .heads = 16,
                         .activation = ActivationKind::kGeluTanh,
                         .tied = true,
                         .padding_token = 0});
  make_gemma(gemma, config);
  return gemma.describe();
}

}  // namespace weft
