#include <cmath>

#include "graph/ops/embedding.hpp"
#include "hf/tied_head.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"
#include "model/families/families.hpp"

namespace weft {
namespace {

/// Its layers are named after the side, "encoder" or "decoder", as its tensors are.
struct T5 {
  explicit T5(const Config& config)
      : vocabulary(config.size("vocab_size", 32128)),
        hidden(config.size(config.spelling("d_model", "hidden_size"), 512)),
        heads(config.size(config.spelling("num_heads", "num_attention_heads"), 8)),
        head_dim(config.size(config.spelling("d_kv", "head_dim"), 64)),
        inner(config.size("d_ff", 2048)),
        buckets(config.integer("relative_attention_num_buckets", 32, 4, kMostBuckets)),
        reach(config.integer("relative_attention_max_distance", 128, 1, kFurthestBucket)),
        dropout(config.probability("dropout_rate", 0.1)),
        epsilon(config.number("layer_norm_epsilon", 1e-6, 0, 1)),
        factor(config.number("initializer_factor", 1, 0, 100)),
        tied(config.flag("tie_word_embeddings", true)),
        scales_features(scales_decoder_outputs(config)) {
    using enum ActivationKind;
    const size_t form =
        config.choice("feed_forward_proj", {"relu", "gelu", "silu", "gated-relu", "gated-gelu", "gated-silu"});
    activation =
        read_activation(config, "dense_act_fn", std::array{kRelu, kGeluErf, kSilu, kRelu, kGeluTanh, kSilu}.at(form));
    gated = config.flag("is_gated_act", form >= 3);
    if (reach <= buckets / 2)
      config.reject("relative_attention_max_distance", fmt::format("must be over half of the {} buckets", buckets));
  }

  [[nodiscard]] float over_root_of(int64_t width) const { return static_cast<float>(factor / std::sqrt(width)); }

  ValueId table(LayerBuilder& b, const char* name = "shared.weight") const {
    return b.vocabulary_table(name, vocabulary, hidden, {0, static_cast<float>(factor)});
  }

  ValueId normed(LayerBuilder& b, ValueId x, const std::string& name) const {
    return b.norm(x, name + "layer_norm", NormKind::kRms, epsilon);
  }

  /// With `encoded`, it is cross-attention. All of a side's self-attention has the first block's biases.
  ValueId attend(LayerBuilder& b, ValueId x, const std::string& side, const std::string& layer, ValueId encoded) const {
    const std::string name = layer + (encoded != kNone ? "EncDecAttention." : "SelfAttention.");
    const bool is_of_source = side == "encoder" || encoded != kNone;
    AttentionBlock block{.names = {name + "q", name + "k", name + "v", name + "o"},
                         .heads = heads,
                         .kv_heads = heads,
                         .head_dim = head_dim,
                         .deviation = over_root_of(hidden),
                         .output_deviation = over_root_of(heads * head_dim),
                         .scale = 1,
                         .dropout = dropout,
                         .mask = {.is_causal = !is_of_source},
                         .query_deviation = over_root_of(hidden * head_dim),
                         .is_of_source = is_of_source,
                         .other = encoded};
    if (encoded == kNone)
      block.buckets = {side + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", buckets, reach,
                       over_root_of(hidden)};
    return b.add(x, b.dropout(block.build(b, normed(b, x, layer)), dropout, "output"));
  }

  ValueId mlp(LayerBuilder& b, ValueId x, const std::string& layer) const {
    const std::string name = layer + "DenseReluDense.";
    const MlpBlock block{.gate = gated ? name + "wi_0" : "",
                         .up = name + (gated ? "wi_1" : "wi"),
                         .down = name + "wo",
                         .inner = inner,
                         .activation = activation,
                         .deviation = over_root_of(hidden),
                         .output_deviation = over_root_of(inner),
                         .dropout = dropout};
    return b.add(x, b.dropout(block.build(b, normed(b, x, layer)), dropout, "output"));
  }

  ValueId finish(LayerBuilder& b, ValueId x, const std::string& side) const {
    x = b.dropout(normed(b, x, side + ".final_"), dropout, "output");
    if (side == "encoder") return x;
    if (scales_features) x = compose::scale(b, x, 1 / std::sqrt(hidden));
    return b.head({x, tied ? table(b) : table(b, "lm_head.weight"), vocabulary});
  }

  int64_t vocabulary, hidden, heads, head_dim, inner, buckets, reach;
  double dropout, epsilon, factor;
  bool tied, scales_features, gated;
  ActivationKind activation;
};

void add_side(const T5& t5, const std::string& side, int64_t blocks, std::vector<LayerSpec>& layers) {
  const int encoder_end = count_of(layers) - 1;
  const bool decodes = encoder_end >= 0;
  const auto add = [&](const std::string& name, decltype(LayerSpec::build) build) {
    layers.push_back({side + "." + name, std::move(build)});
  };
  add("embedding", [=](LayerBuilder& b, ValueId) {
    const ValueId table = t5.table(b);
    return b.dropout(b.emit(Embedding(), {table, b.batch(decodes ? batch::kTokens : batch::kSource)}), t5.dropout,
                     "output");
  });
  for (int64_t depth = 0; depth < blocks; ++depth) {
    const auto layer = [=](int index) { return fmt::format("{}.block.{}.layer.{}.", side, depth, index); };
    const std::string block = fmt::format("block.{}.", depth);
    add(block + "attention", [=](LayerBuilder& b, ValueId x) { return t5.attend(b, x, side, layer(0), kNone); });
    if (decodes)
      add(block + "cross_attention",
          [=](LayerBuilder& b, ValueId x) { return t5.attend(b, x, side, layer(1), b.output_of(encoder_end)); });
    add(block + "mlp", [=](LayerBuilder& b, ValueId x) { return t5.mlp(b, x, layer(decodes ? 2 : 1)); });
  }
  add(decodes ? "head" : "norm", [=](LayerBuilder& b, ValueId x) { return t5.finish(b, x, side); });
}

}  // namespace

ModelSpec describe_t5(const Config& config) {
  config.allow_only_items("architectures", {"T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model"});
  config.allow_only("is_decoder", {"false"});
  const T5 t5(config);
  ModelSpec model{"", t5.vocabulary, config.size("n_positions", 512), false, ""};
  const int64_t blocks = config.integer(config.spelling("num_layers", "num_hidden_layers"), 6, 1, kMostBlocks);
  add_side(t5, "encoder", blocks, model.layers);
  add_side(t5, "decoder", config.integer("num_decoder_layers", blocks, 1, kMostBlocks), model.layers);
  model.task.objective = &objective_named("seq2seq");
  model.task.padding_token = config.integer("pad_token_id", 0, 0, t5.vocabulary - 1);
  model.task.start_token =
      static_cast<int32_t>(config.integer("decoder_start_token_id", model.task.padding_token, 0, t5.vocabulary - 1));
  return model;
}

}  // namespace weft
