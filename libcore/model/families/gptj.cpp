#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_gptj(const Config& config) {
  Decoder gptj(config,
               {.class_prefix = "GPTJ",
                .vocabulary = 50400,
                .inner = 0,
                .context = 2048,
                .blocks = 28,
                .heads = 16,
                .epsilon = 1e-5,
                .activation = ActivationKind::kGeluTanh,
                .rotary = std::nullopt},
               kGpt2Keys);
  gptj.names = {.base = "transformer.",
                .embedding = "wte",
                .final_norm = "ln_f",
                .blocks = "h",
                .attention_norm = "ln_1",
                .mlp_norm = "",
                .attention = "attn",
                .output = "out_proj",
                .gate = "",
                .up = "mlp.fc_in",
                .down = "mlp.fc_out"};
  const int64_t rotated = config.size("rotary_dim", 64);
  if (config.is_null("rotary_dim") || rotated % 2 != 0 || rotated > gptj.head_dim)
    config.reject("rotary_dim",
                  "must be an even number of at most a head's " + std::to_string(gptj.head_dim) + " channels");
  gptj.rotary = read_rotary(Config("{}", ""), rotated);
  gptj.norm = NormKind::kLayer;
  gptj.order = Decoder::Order::kParallel;
  gptj.context_is_limit = gptj.rotates_neighbours = gptj.mlp_bias = gptj.head_bias = true;
  gptj.embedding_dropout = config.probability("embd_pdrop", 0);
  gptj.attention_dropout = config.probability("attn_pdrop", 0);
  gptj.attention_output_dropout = gptj.mlp_output_dropout = config.probability("resid_pdrop", 0);
  return gptj.describe();
}

}  // namespace weft
