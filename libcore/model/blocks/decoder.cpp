#include "model/blocks/decoder.hpp"

#include <fmt/format.h>

#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"
#include "model/rotary.hpp"

namespace weft {
namespace {

ValueId embedding_table(const Decoder& model, LayerBuilder& b) {
  return b.vocabulary_table("model.embed_tokens.weight", model.vocabulary, model.hidden,
                            {0, model.deviation, model.padding_row});
}

ValueId embed(const Decoder& model, LayerBuilder& b) {
  return b.emit(Embedding(model.padding_row), {embedding_table(model, b), b.batch(batch::kTokens)});
}

ValueId attend(const Decoder& model, LayerBuilder& b, ValueId x, int64_t depth) {
  const std::string block = fmt::format("model.layers.{}", depth);
  const std::string name = block + ".self_attn";
  AttentionBlock attention{.names = projection_names(name),
                           .heads = model.heads,
                           .kv_heads = model.kv_heads,
                           .head_dim = model.head_dim,
                           .deviation = model.deviation,
                           .qkv_bias = model.qkv_bias,
                           .output_bias = model.output_bias,
                           .head_norm_epsilon = model.epsilon,
                           .rotary_table = rotary_table(model.frequencies, b.positions()),
                           .dropout = model.attention_dropout,
                           .mask = {.window = model.windows.at(depth)}};
  if (model.normalises_heads) attention.head_norms = {name + ".q_norm", name + ".k_norm"};
  return b.add(x, attention.build(b, b.norm(x, block + ".input_layernorm", NormKind::kRms, model.epsilon)));
}

ValueId mlp(const Decoder& model, LayerBuilder& b, ValueId x, int64_t depth) {
  const std::string block = fmt::format("model.layers.{}", depth);
  const MlpBlock gated{.gate = block + ".mlp.gate_proj",
                       .up = block + ".mlp.up_proj",
                       .down = block + ".mlp.down_proj",
                       .inner = model.inner,
                       .activation = model.activation,
                       .deviation = model.deviation,
                       .bias = model.mlp_bias};
  return b.add(x, gated.build(b, b.norm(x, block + ".post_attention_layernorm", NormKind::kRms, model.epsilon)));
}

ValueId head(const Decoder& model, LayerBuilder& b, ValueId x) {
  const ValueId normed = b.norm(x, "model.norm", NormKind::kRms, model.epsilon);
  const ValueId table =
      model.tied ? embedding_table(model, b)
                 : b.vocabulary_table("lm_head.weight", model.vocabulary, model.hidden, {0, model.deviation});
  return b.head({normed, table, model.vocabulary});
}

}  // namespace

Decoder::Decoder(const Config& config, const Defaults& defaults)
    : vocabulary(config.size("vocab_size", defaults.vocabulary)),
      context(config.size("max_position_embeddings", defaults.context)),
      hidden(config.size("hidden_size", 4096)),
      inner(config.size("intermediate_size", defaults.inner)),
      blocks(config.integer("num_hidden_layers", 32, 1, kMostBlocks)),
      heads(config.size("num_attention_heads", 32)),
      kv_heads(config.size("num_key_value_heads", defaults.kv_heads == 0 || config.is_null("num_key_value_heads")
                                                      ? heads
                                                      : defaults.kv_heads)),
      head_dim(config.size("head_dim", defaults.head_dim == 0 ? hidden / heads : defaults.head_dim)),
      epsilon(config.number("rms_norm_eps", 1e-6, 0, 1)),
      attention_dropout(config.probability("attention_dropout", 0)),
      deviation(static_cast<float>(config.number("initializer_range", 0.02, 0, 100))),
      activation(read_activation(config, "hidden_act", ActivationKind::kSilu)),
      tied(config.flag("tie_word_embeddings", false)),
      frequencies(rotary_frequencies(config, head_dim)),
      padding_row(read_padding_row(config, vocabulary, kNone)),
      windows(blocks) {
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", fmt::format("must divide the {} query heads", heads));
  if (head_dim == 0 || head_dim % 2 != 0) {
    config.reject(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  fmt::format("gives heads of width {}; rotary embeddings need an even width", head_dim));
  }
}

int64_t read_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.integer("sliding_window", 4096, 1, INT32_MAX);
}

void Decoder::read_windows_by_layer(const Config& config) {
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t first_sliding = config.integer("max_window_layers", 28, 0, kLargestConfigSize);
  const std::vector<size_t> types = config.choices("layer_types", {"full_attention", "sliding_attention"});
  if (config.has("layer_types") && std::ssize(types) != blocks) {
    config.reject("layer_types", fmt::format("must have one entry for each of the {} layers", blocks));
  }
  for (int64_t i = 0; i < blocks; ++i) {
    const bool is_listed = !types.empty() && types[i] == 1;
    if (is_listed && window == 0) {
      config.reject("layer_types", "has sliding_attention, which needs use_sliding_window and a sliding_window");
    }
    if (types.empty() ? i >= first_sliding : is_listed) windows[i] = window;
  }
}

ModelSpec Decoder::describe() const {
  const auto model = std::make_shared<const Decoder>(*this);
  ModelSpec spec{"", vocabulary, context, false, "model."};
  spec.layers = transformer_layers(
      blocks, [=](LayerBuilder& b, ValueId) { return embed(*model, b); },
      [=](LayerBuilder& b, ValueId x, int64_t depth) { return attend(*model, b, x, depth); },
      [=](LayerBuilder& b, ValueId x, int64_t depth) { return mlp(*model, b, x, depth); },
      [=](LayerBuilder& b, ValueId x) { return head(*model, b, x); });
  return spec;
}

}  // namespace weft
