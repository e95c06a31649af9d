#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_llama(const Config& config) {
  Decoder llama(config, {.class_prefix = "Llama", .vocabulary = 32000, .inner = 11008, .context = 2048});
  llama.qkv_bias = llama.output_bias = config.flag("attention_bias", false);
  llama.mlp_bias = config.flag("mlp_bias", false);
  return llama.describe();
}

}  // namespace weft
