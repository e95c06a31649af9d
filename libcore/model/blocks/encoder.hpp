#pragma once

#include "model/layer_builder.hpp"

namespace weft {

/// BERT's shape, as options: learned positions, attention both ways, and a norm after each residual sum.
struct Encoder {
  /// What a family's config calls them, and takes for those that are absent.
  struct Keys {
    const char* class_prefix;
    int64_t vocabulary, padding_token, usual_blocks = 12;
    const char* hidden = "hidden_size";
    const char* blocks = "num_hidden_layers";
    const char* heads = "num_attention_heads";
    const char* inner = "intermediate_size";
    const char* activation = "hidden_act";
    const char* hidden_dropout = "hidden_dropout_prob";
    const char* attention_dropout = "attention_probs_dropout_prob";
    const char* epsilon = "layer_norm_eps";
    bool has_token_types = true;
  };
  /// Of its modules. The usual ones are BERT's.
  struct Names {
    std::string base = "bert.";
    std::string blocks = "encoder.layer";
    /// Within a block.
    std::array<std::string, 4> attention = {"attention.self.query", "attention.self.key", "attention.self.value",
                                            "attention.output.dense"};
    std::string attention_norm = "attention.output.LayerNorm";
    std::string up = "intermediate.dense", down = "output.dense", mlp_norm = "output.LayerNorm";
    /// The masked model's head. Its bias lies in `tied_bias` if the table is the embedding's.
    std::string transform = "cls.predictions.transform.dense", transform_norm = "cls.predictions.transform.LayerNorm";
    std::string decoder = "cls.predictions.decoder", tied_bias = "cls.predictions";
    /// The classifier's.
    std::string pooler = "bert.pooler.dense", classifier = "classifier";
    std::vector<std::string> heads = {"cls.", "classifier.", "bert.pooler."};  ///< as ModelSpec's head_prefixes
  };

  Encoder(const Config& config, const Keys& keys);
  [[nodiscard]] ModelSpec describe() const;

  std::string class_prefix;
  Task task;
  int64_t vocabulary, positions, hidden, inner, heads, blocks;
  double epsilon, hidden_dropout, attention_dropout, classifier_dropout;
  float deviation;
  ActivationKind activation;
  bool tied;

  // What families differ in.
  Names names = {};
  ActivationKind transform_activation = activation, pooler_activation = ActivationKind::kTanh;
  double attention_output_dropout = hidden_dropout, pooler_input_dropout = 0;
};

/// RoBERTa and XLM-RoBERTa differ only in these.
ModelSpec describe_as_roberta(const Config& config, const char* class_prefix, int64_t vocabulary);

}  // namespace weft
