#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_mixtral(const Config& config) {
  config.allow_only("router_jitter_noise", {"0"});
  Decoder mixtral(config, {.class_prefix = "Mixtral",
                           .vocabulary = 32000,
                           .inner = 14336,
                           .context = 131072,
                           .kv_heads = 8,
                           .epsilon = 1e-5,
                           .rotary = RotaryKeys{1e6}});
  mixtral.windows.assign(mixtral.blocks, config.has("sliding_window") ? read_window(config) : 0);
  mixtral.read_experts(config, {"num_local_experts", 8}, {"intermediate_size", mixtral.inner}, 2);
  mixtral.experts.name = "block_sparse_moe";
  mixtral.experts.projections = {"w1", "w3", "w2"};
  return mixtral.describe();
}

}  // namespace weft
