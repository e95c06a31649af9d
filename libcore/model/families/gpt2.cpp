#include <cmath>

#include "graph/ops/embedding.hpp"
#include "model/blocks/attention.hpp"
#include "model/blocks/mlp.hpp"
#include "model/families/families.hpp"
#include "model/layer_builder.hpp"

namespace weft {
namespace {

/// Transformers accepts the common names too, and lets them win.
std::string spelling(const Config& config, const char* own, const char* common) {
  return config.has(common) ? common : own;
}

struct Gpt2 {
  explicit Gpt2(const Config& config)
      : vocabulary(config.size("vocab_size", 50257)),
        positions(config.size(spelling(config, "n_positions", "max_position_embeddings"), 1024)),
        hidden(config.size(spelling(config, "n_embd", "hidden_size"), 768)),
        heads(config.size(spelling(config, "n_head", "num_attention_heads"), 12)),
        blocks(config.integer(spelling(config, "n_layer", "num_hidden_layers"), 12, 1, kMostBlocks)),
        inner(config.size("n_inner", 4 * hidden)),
        epsilon(config.number("layer_norm_epsilon", 1e-5, 0, 1)),
        embedding_dropout(config.probability("embd_pdrop", 0.1)),
        attention_dropout(config.probability("attn_pdrop", 0.1)),
        residual_dropout(config.probability("resid_pdrop", 0.1)),
        deviation(static_cast<float>(config.number("initializer_range", 0.02, 0, 100))),
        residual_deviation(deviation / std::sqrt(2 * static_cast<float>(blocks))),
        activation(read_activation(config, "activation_function", ActivationKind::kGeluTanh)),
        scale_by_width(config.flag("scale_attn_weights", true)),
        scale_by_depth(config.flag("scale_attn_by_inverse_layer_idx", false)),
        tied(config.flag("tie_word_embeddings", true)) {
    config.allow_only("add_cross_attention", {"false"});
    if (hidden % heads != 0) {
      config.reject(spelling(config, "n_head", "num_attention_heads"),
                    fmt::format("must divide the width, {}", hidden));
    }
  }

  ValueId table(LayerBuilder& b, const std::string& name) const {
    return b.vocabulary_table(name, vocabulary, hidden, {0, deviation});
  }

  ValueId embed(LayerBuilder& b) const {
    const ValueId tokens = b.emit(Embedding(), {table(b, "transformer.wte.weight"), b.batch(batch::kTokens)});
    const ValueId places = b.table("transformer.wpe.weight", {"position", positions}, hidden, {0, deviation});
    const ValueId sum = b.add(tokens, b.emit(Embedding(), {places, b.batch(batch::kPositions)}));
    return b.dropout(sum, embedding_dropout, "output");
  }

  ValueId attend(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string block = fmt::format("transformer.h.{}", depth);
    const int64_t head_dim = hidden / heads;
    const std::string qkv = block + ".attn.c_attn";
    const double scale =
        (scale_by_width ? 1 / std::sqrt(head_dim) : 1) / static_cast<double>(scale_by_depth ? depth + 1 : 1);
    const AttentionBlock attention{.names = {qkv + ".q", qkv + ".k", qkv + ".v", block + ".attn.c_proj"},
                                   .heads = heads,
                                   .kv_heads = heads,
                                   .head_dim = head_dim,
                                   .deviation = deviation,
                                   .output_deviation = residual_deviation,
                                   .qkv_bias = true,
                                   .output_bias = true,
                                   .stored_in_by_out = true,
                                   .fused_name = qkv,
                                   .scale = scale,
                                   .dropout = attention_dropout};
    const ValueId out = attention.build(b, b.norm(x, block + ".ln_1", NormKind::kLayer, epsilon));
    return b.add(x, b.dropout(out, residual_dropout, "output"));
  }

  ValueId mlp(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string block = fmt::format("transformer.h.{}", depth);
    const MlpBlock plain{.up = block + ".mlp.c_fc",
                         .down = block + ".mlp.c_proj",
                         .inner = inner,
                         .activation = activation,
                         .deviation = deviation,
                         .output_deviation = residual_deviation,
                         .bias = true,
                         .stored_in_by_out = true};
    const ValueId out = plain.build(b, b.norm(x, block + ".ln_2", NormKind::kLayer, epsilon));
    return b.add(x, b.dropout(out, residual_dropout, "output"));
  }

  ValueId head(LayerBuilder& b, ValueId x) const {
    const ValueId normed = b.norm(x, "transformer.ln_f", NormKind::kLayer, epsilon);
    return b.head({normed, table(b, tied ? "transformer.wte.weight" : "lm_head.weight"), vocabulary});
  }

  int64_t vocabulary, positions, hidden, heads, blocks, inner;
  double epsilon, embedding_dropout, attention_dropout, residual_dropout;
  float deviation, residual_deviation;
  ActivationKind activation;
  bool scale_by_width, scale_by_depth, tied;
};

}  // namespace

ModelSpec describe_gpt2(const Config& config) {
  const auto gpt2 = std::make_shared<const Gpt2>(config);
  ModelSpec model{"", gpt2->vocabulary, gpt2->positions, true, "transformer."};
  model.layers = transformer_layers(
      gpt2->blocks, [=](LayerBuilder& b, ValueId) { return gpt2->embed(b); }, std::bind_front(&Gpt2::attend, gpt2),
      std::bind_front(&Gpt2::mlp, gpt2), std::bind_front(&Gpt2::head, gpt2));
  return model;
}

}  // namespace weft
