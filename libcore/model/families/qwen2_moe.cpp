#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_qwen2_moe(const Config& config) {
  Decoder qwen(config, {.class_prefix = "Qwen2Moe",
                        .vocabulary = 151936,
                        .inner = 5632,
                        .context = 32768,
                        .kv_heads = 16,
                        .hidden = 2048,
                        .blocks = 24,
                        .heads = 16});
  qwen.qkv_bias = config.flag("qkv_bias", true);
  qwen.read_windows_by_layer(config);
  // Unlike Qwen2, it has windows in every other layer of the first ones.
  if (!config.has("layer_types") && config.flag("use_sliding_window", false)) {
    const int64_t end = config.integer("max_window_layers", 28, 0, kLargestConfigSize);
    for (int64_t i = 0; i < qwen.blocks; ++i) qwen.windows[i] = i % 2 == 0 && i < end ? read_window(config) : 0;
  }
  qwen.read_experts(config, {"num_experts", 60}, {"moe_intermediate_size", 1408}, 4);
  qwen.read_sparse_layers(config);
  qwen.experts.router.normalises = config.flag("norm_topk_prob", false);
  qwen.experts.shared_name = "shared_expert";
  qwen.experts.shared_inner = config.size("shared_expert_intermediate_size", 5632);
  qwen.experts.gates_shared = true;
  return qwen.describe();
}

}  // namespace weft
