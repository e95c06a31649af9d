#include <fmt/format.h>

#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"
#include "model/families/families.hpp"
#include "model/layer_builder.hpp"

namespace weft {
namespace {

struct Bert {
  explicit Bert(const Config& config)
      : vocabulary(config.size("vocab_size", 30522)),
        positions(config.size("max_position_embeddings", 512)),
        token_types(config.size("type_vocab_size", 2)),
        hidden(config.size("hidden_size", 768)),
        inner(config.size("intermediate_size", 3072)),
        heads(config.size("num_attention_heads", 12)),
        blocks(config.integer("num_hidden_layers", 12, 1, kMostBlocks)),
        padding_row(read_padding_row(config, vocabulary, 0)),
        classes(config.lists("architectures", kClassifierName) ? read_classes(config) : 0),
        epsilon(config.number("layer_norm_eps", 1e-12, 0, 1)),
        hidden_dropout(config.probability("hidden_dropout_prob", 0.1)),
        attention_dropout(config.probability("attention_probs_dropout_prob", 0.1)),
        classifier_dropout(config.probability("classifier_dropout", hidden_dropout)),
        deviation(static_cast<float>(config.number("initializer_range", 0.02, 0, 100))),
        activation(read_activation(config, "hidden_act", ActivationKind::kGeluErf)),
        tied(config.flag("tie_word_embeddings", true)) {
    config.allow_only_items("architectures",
                            {"BertForMaskedLM", "BertForSequenceClassification", "BertForPreTraining", "BertModel"});
    config.allow_only("position_embedding_type", {R"("absolute")"});
    config.allow_only("add_cross_attention", {"false"});
    config.allow_only("is_decoder", {"false"});
    config.allow_only("is_causal", {"false"});
    if (hidden % heads != 0) config.reject("num_attention_heads", fmt::format("must divide the width, {}", hidden));
  }

  ValueId words(LayerBuilder& b) const {
    return b.vocabulary_table("bert.embeddings.word_embeddings.weight", vocabulary, hidden,
                              {0, deviation, padding_row});
  }

  ValueId embed(LayerBuilder& b) const {
    const auto look_up = [&](const std::string& table, int64_t rows, const BatchInput& input) {
      const std::string name = "bert.embeddings." + table + "_embeddings.weight";
      return b.emit(Embedding(), {b.table(name, {table, rows}, hidden, {0, deviation}), b.batch(input)});
    };
    ValueId sum = b.emit(Embedding(padding_row), {words(b), b.batch(batch::kTokens)});
    sum = b.add(sum, look_up("token_type", token_types, batch::kTokenTypes));
    sum = b.add(sum, look_up("position", positions, batch::kPositions));
    return b.dropout(b.norm(sum, "bert.embeddings.LayerNorm", NormKind::kLayer, epsilon), hidden_dropout, "output");
  }

  /// Each half of a block ends alike, with its norm after the residual.
  ValueId finish(LayerBuilder& b, ValueId x, ValueId out, const std::string& name) const {
    return b.norm(b.add(x, b.dropout(out, hidden_dropout, "output")), name + ".output.LayerNorm", NormKind::kLayer,
                  epsilon);
  }

  ValueId attend(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string name = fmt::format("bert.encoder.layer.{}.attention", depth);
    const AttentionBlock attention{
        .names = {name + ".self.query", name + ".self.key", name + ".self.value", name + ".output.dense"},
        .heads = heads,
        .kv_heads = heads,
        .head_dim = hidden / heads,
        .deviation = deviation,
        .qkv_bias = true,
        .output_bias = true,
        .dropout = attention_dropout,
        .mask = {.is_causal = false}};
    return finish(b, x, attention.build(b, x), name);
  }

  ValueId mlp(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string name = fmt::format("bert.encoder.layer.{}", depth);
    const MlpBlock plain{.up = name + ".intermediate.dense",
                         .down = name + ".output.dense",
                         .inner = inner,
                         .activation = activation,
                         .deviation = deviation,
                         .bias = true};
    return finish(b, x, plain.build(b, x), name);
  }

  ValueId dense(LayerBuilder& b, ValueId x, const std::string& name, ActivationKind kind) const {
    return b.emit(Activation(kind),
                  {b.linear(x, {name, {{"hidden", hidden}}, {{"features", hidden}}, deviation, true})});
  }

  ValueId predict_tokens(LayerBuilder& b, ValueId x) const {
    const std::string name = "cls.predictions";
    const ValueId features = dense(b, x, name + ".transform.dense", activation);
    const ValueId normed = b.norm(features, name + ".transform.LayerNorm", NormKind::kLayer, epsilon, "features");
    const ValueId table =
        tied ? words(b) : b.vocabulary_table(name + ".decoder.weight", vocabulary, hidden, {0, deviation});
    const ValueId bias = b.bias_beside(table, name + ".bias");  // untied, Transformers saves it but uses the decoder's
    return b.head({normed, table, vocabulary, tied ? bias : b.bias_beside(table, name + ".decoder.bias")});
  }

  /// Only a row's first token has a target. Pooling the others too costs under 1% of BERT-base's arithmetic.
  ValueId classify(LayerBuilder& b, ValueId x) const {
    const ValueId pooled =
        b.dropout(dense(b, x, "bert.pooler.dense", ActivationKind::kTanh), classifier_dropout, "pooled");
    const ValueId table = b.table("classifier.weight", {"labels", classes}, hidden, {0, deviation});
    return b.head({pooled, table, classes, b.bias_beside(table, "classifier.bias")});
  }

  int64_t vocabulary, positions, token_types, hidden, inner, heads, blocks, padding_row;
  int64_t classes;  ///< 0 for a masked language model
  double epsilon, hidden_dropout, attention_dropout, classifier_dropout;
  float deviation;
  ActivationKind activation;
  bool tied;
};

}  // namespace

ModelSpec describe_bert(const Config& config) {
  const auto bert = std::make_shared<const Bert>(config);
  const bool classifies = bert->classes > 0;
  ModelSpec model{"", bert->vocabulary, bert->positions, true, "bert."};
  model.task = {&objective_named(classifies ? "classify" : "masked"), bert->token_types, bert->classes};
  model.head_prefixes = {"cls.", "classifier.", "bert.pooler."};
  model.layers = transformer_layers(
      bert->blocks, [=](LayerBuilder& b, ValueId) { return bert->embed(b); }, std::bind_front(&Bert::attend, bert),
      std::bind_front(&Bert::mlp, bert), std::bind_front(classifies ? &Bert::classify : &Bert::predict_tokens, bert));
  return model;
}

}  // namespace weft
