#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_qwen3(const Config& config) {
  Decoder qwen(config, {.class_prefix = "Qwen3",
                        .vocabulary = 151936,
                        .inner = 22016,
                        .context = 32768,
                        .kv_heads = 32,
                        .head_dim = 128});
  qwen.qkv_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.normalises_heads = true;
  qwen.read_windows_by_layer(config);
  return qwen.describe();
}

}  // namespace weft
