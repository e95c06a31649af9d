#include "model/blocks/encoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_distilbert(const Config& config) {
  config.allow_only("sinusoidal_pos_embds", {"false"});
  Encoder distilled(config, {.class_prefix = "DistilBert",
                             .vocabulary = 30522,
                             .padding_token = 0,
                             .usual_blocks = 6,
                             .hidden = "dim",
                             .blocks = "n_layers",
                             .heads = "n_heads",
                             .inner = "hidden_dim",
                             .activation = "activation",
                             .hidden_dropout = "dropout",
                             .attention_dropout = "attention_dropout",
                             .epsilon = "",
                             .has_token_types = false});
  distilled.names = {.base = "distilbert.",
                     .blocks = "transformer.layer",
                     .attention = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"},
                     .attention_norm = "sa_layer_norm",
                     .up = "ffn.lin1",
                     .down = "ffn.lin2",
                     .mlp_norm = "output_layer_norm",
                     .transform = "vocab_transform",
                     .transform_norm = "vocab_layer_norm",
                     .decoder = "vocab_projector",
                     .tied_bias = "vocab_projector",
                     .pooler = "pre_classifier",
                     .heads = {"vocab_", "pre_classifier.", "classifier."}};
  distilled.pooler_activation = ActivationKind::kRelu;
  distilled.attention_output_dropout = 0;
  distilled.classifier_dropout = config.probability("seq_classif_dropout", 0.2);
  return distilled.describe();
}

}  // namespace weft
