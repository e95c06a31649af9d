#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_qwen2(const Config& config) {
  Decoder qwen(config,
               {.class_prefix = "Qwen2", .vocabulary = 151936, .inner = 22016, .context = 32768, .kv_heads = 32});
  qwen.qkv_bias = true;
  qwen.read_windows_by_layer(config);
  return qwen.describe();
}

}  // namespace weft
