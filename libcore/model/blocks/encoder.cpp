#include "model/blocks/encoder.hpp"

#include <fmt/format.h>

#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"

namespace weft {
namespace {

/// Builds one layer of an encoder.
class EncoderLayer {
 public:
  EncoderLayer(const Encoder& model, LayerBuilder& builder, int64_t depth = 0)
      : model_(model),
        names_(model.names),
        b_(builder),
        block_(fmt::format("{}{}.{}.", names_.base, names_.blocks, depth)) {}

  ValueId embed() {
    const Task& task = model_.task;
    const auto look_up = [&](const std::string& table, int64_t rows, const BatchInput& input, int64_t padding) {
      const std::string name = names_.base + "embeddings." + table + "_embeddings.weight";
      return b_.emit(Embedding(padding),
                     {b_.table(name, {table, rows}, model_.hidden, {0, model_.deviation, padding}), b_.batch(input)});
    };
    ValueId sum = b_.emit(Embedding(task.padding_token), {words(), b_.batch(batch::kTokens)});
    if (task.token_types > 0) sum = b_.add(sum, look_up("token_type", task.token_types, batch::kTokenTypes, kNone));
    sum = b_.add(sum, look_up("position", model_.positions, batch::kPositions, task.first_position - 1));
    return b_.dropout(normed(sum, names_.base + "embeddings.LayerNorm"), model_.hidden_dropout, "output");
  }

  ValueId attend(ValueId x) {
    AttentionBlock attention{.names = names_.attention,
                             .heads = model_.heads,
                             .kv_heads = model_.heads,
                             .head_dim = model_.hidden / model_.heads,
                             .deviation = model_.deviation,
                             .qkv_bias = true,
                             .output_bias = true,
                             .dropout = model_.attention_dropout,
                             .mask = {.is_causal = false}};
    for (std::string& name : attention.names) name.insert(0, block_);
    const ValueId out = b_.dropout(attention.build(b_, x), model_.attention_output_dropout, "output");
    return normed(b_.add(x, out), block_ + names_.attention_norm);
  }

  ValueId mlp(ValueId x) {
    const MlpBlock plain{.up = block_ + names_.up,
                         .down = block_ + names_.down,
                         .inner = model_.inner,
                         .activation = model_.activation,
                         .deviation = model_.deviation,
                         .bias = true};
    return normed(b_.add(x, b_.dropout(plain.build(b_, x), model_.hidden_dropout, "output")), block_ + names_.mlp_norm);
  }

  ValueId predict_tokens(ValueId x) {
    const ValueId features =
        normed(dense(x, names_.transform, model_.transform_activation), names_.transform_norm, "features");
    const ValueId table = model_.tied ? words()
                                      : b_.vocabulary_table(names_.decoder + ".weight", model_.vocabulary,
                                                            model_.hidden, {0, model_.deviation});
    // Untied, Transformers saves this one but uses the decoder's.
    const ValueId bias = b_.bias_beside(table, names_.tied_bias + ".bias");
    return b_.head(
        {features, table, model_.vocabulary, model_.tied ? bias : b_.bias_beside(table, names_.decoder + ".bias")});
  }

  /// Only a row's first token has a target. Pooling the others too costs under 1% of BERT-base's arithmetic.
  ValueId classify(ValueId x) {
    const ValueId input = b_.dropout(x, model_.pooler_input_dropout, "input");
    const ValueId pooled =
        b_.dropout(dense(input, names_.pooler, model_.pooler_activation), model_.classifier_dropout, "pooled");
    const int64_t labels = model_.task.labels;
    const ValueId table =
        b_.table(names_.classifier + ".weight", {"labels", labels}, model_.hidden, {0, model_.deviation});
    return b_.head({pooled, table, labels, b_.bias_beside(table, names_.classifier + ".bias")});
  }

 private:
  ValueId words() {
    return b_.vocabulary_table(names_.base + "embeddings.word_embeddings.weight", model_.vocabulary, model_.hidden,
                               {0, model_.deviation, model_.task.padding_token});
  }

  ValueId normed(ValueId x, const std::string& name, const char* dimension = "hidden") {
    return b_.norm(x, name, NormKind::kLayer, model_.epsilon, dimension);
  }

  ValueId dense(ValueId x, const std::string& name, ActivationKind kind) {
    const Linear linear{name, {{"hidden", model_.hidden}}, {{"features", model_.hidden}}, model_.deviation, true};
    return b_.emit(Activation(kind), {b_.linear(x, linear)});
  }

  const Encoder& model_;
  const Encoder::Names& names_;
  LayerBuilder& b_;
  std::string block_;
};

}  // namespace

Encoder::Encoder(const Config& config, const Keys& keys)
    : class_prefix(keys.class_prefix),
      task(read_task(config, "masked")),
      vocabulary(config.size("vocab_size", keys.vocabulary)),
      positions(config.size("max_position_embeddings", 512)),
      hidden(config.size(config.spelling(keys.hidden, "hidden_size"), 768)),
      inner(config.size(keys.inner, 3072)),
      heads(config.size(config.spelling(keys.heads, "num_attention_heads"), 12)),
      blocks(config.integer(config.spelling(keys.blocks, "num_hidden_layers"), keys.usual_blocks, 1, kMostBlocks)),
      epsilon(config.number(keys.epsilon, 1e-12, 0, 1)),
      hidden_dropout(config.probability(keys.hidden_dropout, 0.1)),
      attention_dropout(config.probability(keys.attention_dropout, 0.1)),
      classifier_dropout(config.probability("classifier_dropout", hidden_dropout)),
      deviation(static_cast<float>(config.number("initializer_range", 0.02, 0, 100))),
      activation(read_activation(config, keys.activation, ActivationKind::kGeluErf)),
      tied(config.flag("tie_word_embeddings", true)) {
  config.allow_only_items("architectures", {class_prefix + "ForMaskedLM", class_prefix + kClassifierSuffix,
                                            class_prefix + "ForPreTraining", class_prefix + "Model"});
  config.allow_only("position_embedding_type", {R"("absolute")"});
  config.allow_only("add_cross_attention", {"false"});
  config.allow_only("is_decoder", {"false"});
  config.allow_only("is_causal", {"false"});
  if (hidden % heads != 0)
    config.reject(config.spelling(keys.heads, "num_attention_heads"), fmt::format("must divide the width, {}", hidden));
  task.padding_token = read_padding_row(config, vocabulary, keys.padding_token);
  if (keys.has_token_types) task.token_types = config.size("type_vocab_size", 2);
}

ModelSpec Encoder::describe() const {
  const auto model = std::make_shared<const Encoder>(*this);
  ModelSpec spec{"", vocabulary, positions - task.first_position, true, names.base};
  spec.layers = transformer_layers(
      blocks, [=](LayerBuilder& b, ValueId) { return EncoderLayer(*model, b).embed(); },
      [=](LayerBuilder& b, ValueId x, int64_t depth) { return EncoderLayer(*model, b, depth).attend(x); },
      [=](LayerBuilder& b, ValueId x, int64_t depth) { return EncoderLayer(*model, b, depth).mlp(x); },
      [=](LayerBuilder& b, ValueId x) {
        return model->task.labels > 0 ? EncoderLayer(*model, b).classify(x) : EncoderLayer(*model, b).predict_tokens(x);
      });
  spec.task = task;
  spec.head_prefixes = names.heads;
  spec.class_prefix = class_prefix;
  return spec;
}

}  // namespace weft
