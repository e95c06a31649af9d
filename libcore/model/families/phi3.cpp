#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_phi3(const Config& config) {
  Decoder phi(config, {.class_prefix = "Phi3",
                       .vocabulary = 32064,
                       .inner = 8192,
                       .context = 4096,
                       .hidden = 3072,
                       .epsilon = 1e-5,
                       .padding_token = 32000,
                       .rotary = RotaryKeys{.share_key = "partial_rotary_factor", .knows_only_longrope = true}});
  if (config.has("rope_scaling") && !config.has("original_max_position_embeddings"))
    config.reject("original_max_position_embeddings", "is missing; give the context that the scaling starts from");
  phi.names = {.fused_qkv = "qkv_proj",
               .gate = "mlp.gate_up_proj.gate",
               .up = "mlp.gate_up_proj.up",
               .fused_gate_up = "mlp.gate_up_proj"};
  phi.attention_output_dropout = phi.mlp_output_dropout = config.probability("resid_pdrop", 0);
  phi.windows.assign(phi.blocks, read_window(config, 0));
  return phi.describe();
}

}  // namespace weft
