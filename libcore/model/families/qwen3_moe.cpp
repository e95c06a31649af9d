#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_qwen3_moe(const Config& config) {
  Decoder qwen(config, {.class_prefix = "Qwen3Moe",
                        .vocabulary = 151936,
                        .inner = 6144,
                        .context = 32768,
                        .kv_heads = 4,
                        .hidden = 2048,
                        .blocks = 24});
  qwen.qkv_bias = qwen.output_bias = config.flag("attention_bias", false);
  qwen.normalises_heads = true;
  qwen.windows.assign(qwen.blocks, config.flag("use_sliding_window", false) ? read_window(config) : 0);
  qwen.read_experts(config, {"num_experts", 128}, {"moe_intermediate_size", 768}, 8);
  qwen.read_sparse_layers(config);
  qwen.experts.router.normalises = config.flag("norm_topk_prob", false);
  return qwen.describe();
}

}  // namespace weft
