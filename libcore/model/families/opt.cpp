#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_opt(const Config& config) {
  config.allow_only("layerdrop", {"0"});
  config.allow_only("layer_norm_elementwise_affine", {"true"});
  Decoder opt(config,
              {.class_prefix = "OPT",
               .vocabulary = 50272,
               .inner = 3072,
               .context = 2048,
               .hidden = 768,
               .blocks = 12,
               .heads = 12,
               .epsilon = 1e-5,
               .activation = ActivationKind::kRelu,
               .tied = true,
               .padding_token = 1,
               .rotary = std::nullopt},
              {.inner = "ffn_dim",
               .epsilon = "",
               .activation = "activation_function",
               .deviation = "init_std",
               .kv_heads = "",
               .head_dim = ""});
  opt.names = {.base = "model.decoder.",
               .positions = "embed_positions",
               .final_norm = "final_layer_norm",
               .attention_norm = "self_attn_layer_norm",
               .mlp_norm = "final_layer_norm",
               .output = "out_proj",
               .gate = "",
               .up = "fc1",
               .down = "fc2"};
  opt.norm = NormKind::kLayer;
  opt.context_is_limit = true;
  opt.task.first_position = 2;
  opt.padding_row = read_padding_row(config, opt.vocabulary, 1);
  if (!config.flag("do_layer_norm_before", true)) opt.order = Decoder::Order::kNormLast;
  if (opt.order == Decoder::Order::kNormLast || config.flag("_remove_final_layer_norm", false))
    opt.names.final_norm = "";
  opt.embedding_width = config.size("word_embed_proj_dim", opt.hidden);
  if (opt.embedding_width != opt.hidden) {
    opt.names.project_in = "project_in";
    opt.names.project_out = "project_out";
  }
  opt.qkv_bias = opt.output_bias = opt.mlp_bias = config.flag("enable_bias", true);
  opt.attention_output_dropout = opt.mlp_output_dropout = config.probability("dropout", 0.1);
  return opt.describe();
}

}  // namespace weft
