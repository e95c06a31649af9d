#include "model/blocks/encoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_as_roberta(const Config& config, const char* class_prefix, int64_t vocabulary) {
  Encoder roberta(config, {.class_prefix = class_prefix, .vocabulary = vocabulary, .padding_token = 1});
  roberta.names = {.base = "roberta.",
                   .transform = "lm_head.dense",
                   .transform_norm = "lm_head.layer_norm",
                   .decoder = "lm_head.decoder",
                   .tied_bias = "lm_head",
                   .pooler = "classifier.dense",
                   .classifier = "classifier.out_proj",
                   .heads = {"lm_head.", "classifier.dense.", "classifier.out_proj."}};
  roberta.transform_activation = ActivationKind::kGeluErf;
  roberta.pooler_input_dropout = roberta.classifier_dropout;
  Task& task = roberta.task;
  if (task.padding_token == kNone || task.padding_token + 1 >= roberta.positions)
    config.reject("pad_token_id",
                  "must be a token below max_position_embeddings - 1, since positions count on from it");
  task.first_position = static_cast<int32_t>(task.padding_token + 1);
  task.skips_padding_token = true;
  return roberta.describe();
}

ModelSpec describe_roberta(const Config& config) { return describe_as_roberta(config, "Roberta", 50265); }

}  // namespace weft
