#include "model/blocks/attention.hpp"
#include "model/blocks/images.hpp"
#include "model/blocks/mlp.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_vit(const Config& config) {
  const auto sides = [&](const char* key, int64_t usual) {
    const Shape given = config.is_list(key) ? config.integers(key) : Shape(2, config.size(key, usual));
    if (given.size() != 2 || std::ranges::min(given) < 1 || std::ranges::max(given) > kLongestImageSide)
      config.reject(key, fmt::format("must be a side from 1 to {}, or a height and a width", kLongestImageSide));
    return given;
  };
  const Shape size = sides("image_size", 224);
  const Shape patch = sides("patch_size", 16);
  if (patch[0] != patch[1] || patch[0] > std::ranges::min(size))
    config.reject("patch_size", "must be a square that fits in the image");
  const Task task = read_image_task(config, "ViT", {size[0], size[1], patch[0]});
  const int64_t hidden = config.size("hidden_size", 768);
  const int64_t heads = config.size("num_attention_heads", 12);
  if (hidden % heads != 0 && !config.has("head_dim"))
    config.reject("num_attention_heads", fmt::format("must divide the width, {}", hidden));
  const auto deviation = static_cast<float>(config.number("initializer_range", 0.02, 0, 100));
  const double epsilon = config.number("layer_norm_eps", 1e-12, 0, 1);
  const double dropout = config.probability("hidden_dropout_prob", 0);
  const AttentionBlock attention{.names = {"attention.query", "attention.key", "attention.value", "output.dense"},
                                 .heads = heads,
                                 .kv_heads = heads,
                                 .head_dim = config.size("head_dim", hidden / heads),
                                 .deviation = deviation,
                                 .qkv_bias = config.flag("qkv_bias", true),
                                 .output_bias = true,
                                 .dropout = config.probability("attention_probs_dropout_prob", 0),
                                 .mask = {.is_causal = false}};
  const MlpBlock mlp{.up = "intermediate.dense",
                     .down = "output.dense",
                     .inner = config.size("intermediate_size", 3072),
                     .activation = read_activation(config, "hidden_act", ActivationKind::kGeluErf),
                     .deviation = deviation,
                     .bias = true};
  const auto in_block = [](int64_t depth, const std::string& name) {
    return fmt::format("vit.encoder.layer.{}.{}", depth, name);
  };
  const auto residual = [=](LayerBuilder& b, ValueId x, const std::string& norm, const auto& block) {
    return b.add(x, b.dropout(block.build(b, b.norm(x, norm, NormKind::kLayer, epsilon)), dropout, "output"));
  };

  ModelSpec model{"", 0, task.image.tokens(), true, "vit."};
  model.layers = transformer_layers(
      config.integer("num_hidden_layers", 12, 1, kMostBlocks),
      [=](LayerBuilder& b, ValueId) {
        return b.dropout(embed_patches(b, "vit.embeddings.", hidden, deviation), dropout, "output");
      },
      [=](LayerBuilder& b, ValueId x, int64_t depth) {
        AttentionBlock own = attention;
        for (std::string& name : own.names) name = in_block(depth, fmt::format("attention.{}", name));
        return residual(b, x, in_block(depth, "layernorm_before"), own);
      },
      [=](LayerBuilder& b, ValueId x, int64_t depth) {
        MlpBlock own = mlp;
        for (std::string* name : {&own.up, &own.down}) *name = in_block(depth, *name);
        return residual(b, x, in_block(depth, "layernorm_after"), own);
      },
      [=](LayerBuilder& b, ValueId x) {
        return classifier_head(b, b.norm(x, "vit.layernorm", NormKind::kLayer, epsilon), "classifier", task.labels,
                               {0, deviation});
      });
  model.task = task;
  model.head_prefixes = {"classifier."};
  model.class_prefix = "ViT";
  return model;
}

}  // namespace weft
