#include <utility>

#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_falcon(const Config& config) {
  config.allow_only("alibi", {"false"});
  const bool is_new = config.flag("new_decoder_architecture", false);
  const bool has_one_key = !is_new && config.flag("multi_query", true);
  if (is_new) config.allow_only("parallel_attn", {"true"});
  Decoder falcon(config,
                 {.class_prefix = "Falcon",
                  .vocabulary = 65024,
                  .inner = 0,
                  .context = 2048,
                  .kv_heads = has_one_key ? 1 : 0,
                  .hidden = 4544,
                  .heads = 71,
                  .epsilon = 1e-5,
                  .activation = ActivationKind::kGeluErf,
                  .tied = true},
                 {.hidden = "n_embed",
                  .inner = "ffn_hidden_size",
                  .epsilon = "layer_norm_epsilon",
                  .activation = "activation",
                  .kv_heads = is_new ? "num_kv_heads" : "",
                  .head_dim = ""});
  falcon.names = {.base = "transformer.",
                  .embedding = "word_embeddings",
                  .final_norm = "ln_f",
                  .blocks = "h",
                  .attention = "self_attention",
                  .fused_qkv = "query_key_value",
                  .output = "dense",
                  .gate = "",
                  .up = "mlp.dense_h_to_4h",
                  .down = "mlp.dense_4h_to_h"};
  falcon.norm = NormKind::kLayer;
  falcon.is_fused_by_head = falcon.drops_out_of_sum = true;
  falcon.qkv_bias = falcon.output_bias = falcon.mlp_bias = config.flag("bias", false);
  falcon.mlp_output_dropout = config.probability("hidden_dropout", 0);
  // With rotary positions, this key is only for attention's output, and only where the MLP comes after that.
  const double dropout = std::exchange(falcon.attention_dropout, 0);
  if (!config.flag("parallel_attn", true)) {
    falcon.attention_output_dropout = dropout;
    return falcon.describe();
  }
  falcon.order = Decoder::Order::kParallel;
  const bool has_two_norms = config.integer("num_ln_in_parallel_attn", is_new ? 2 : 1, 1, is_new ? 2 : 1) == 2;
  falcon.names.mlp_norm = has_two_norms ? "ln_mlp" : "";
  if (has_two_norms) falcon.names.attention_norm = "ln_attn";
  return falcon.describe();
}

}  // namespace weft
