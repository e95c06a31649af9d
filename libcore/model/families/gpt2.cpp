#include <cmath>

#include "graph/ops/embedding.hpp"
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
    const ValueId tokens = b.emit(Embedding(), {table(b, "transformer.wte.weight"), b.batch(BatchInput::kTokens)});
    const ValueId places = b.table("transformer.wpe.weight", {"position", positions}, hidden, {0, deviation});
    const ValueId sum = b.add(tokens, b.emit(Embedding(), {places, b.batch(BatchInput::kPositions)}));
    return b.dropout(sum, embedding_dropout, "output");
  }

  ValueId attend(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string block = fmt::format("transformer.h.{}", depth);
    const int64_t head_dim = hidden / heads;
    const Dims width{{"hidden", hidden}};
    const Dims key_dims{{"kv_heads", heads}, {"head_dim", head_dim}};
    const Dims query_dims{{"kv_heads", heads}, {"group", 1}, {"head_dim", head_dim}};
    const ValueId normed = b.norm(x, block + ".ln_1", NormKind::kLayer, epsilon);
    const auto project = [&](const char* part, const Dims& out, int64_t index) {
      const Linear::Fused fused{block + ".attn.c_attn", 3 * hidden, index * hidden};
      return b.linear(normed, {fused.name + part, width, out, deviation, true, true, fused});
    };
    const ValueId q = project(".q", query_dims, 0);
    const ValueId k = project(".k", key_dims, 1);
    const ValueId v = project(".v", key_dims, 2);
    const double scale =
        (scale_by_width ? 1 / std::sqrt(head_dim) : 1) / static_cast<double>(scale_by_depth ? depth + 1 : 1);
    const ValueId mixed = b.attention(q, k, v, scale, attention_dropout);
    const ValueId out = b.linear(mixed, {block + ".attn.c_proj", query_dims, width, residual_deviation, true, true});
    return b.add(x, b.dropout(out, residual_dropout, "output"));
  }

  ValueId mlp(LayerBuilder& b, ValueId x, int64_t depth) const {
    const std::string block = fmt::format("transformer.h.{}", depth);
    const Dims width{{"hidden", hidden}};
    const Dims wide{{"mlp", inner}};
    const ValueId normed = b.norm(x, block + ".ln_2", NormKind::kLayer, epsilon);
    const ValueId up = b.linear(normed, {block + ".mlp.c_fc", width, wide, deviation, true, true});
    const ValueId active = b.emit(Activation(activation), {up});
    const ValueId out = b.linear(active, {block + ".mlp.c_proj", wide, width, residual_deviation, true, true});
    return b.add(x, b.dropout(out, residual_dropout, "output"));
  }

  ValueId head(LayerBuilder& b, ValueId x) const {
    const ValueId normed = b.norm(x, "transformer.ln_f", NormKind::kLayer, epsilon);
    return b.head(normed, table(b, tied ? "transformer.wte.weight" : "lm_head.weight"), vocabulary);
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
