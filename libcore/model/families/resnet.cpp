#include <cmath>

#include "graph/ops/max_pool.hpp"
#include "model/blocks/images.hpp"
#include "model/families/families.hpp"

namespace weft {
namespace {

/// A convolution, its batch normalisation, and an activation.
struct Unit {
  const char* in;
  NamedSize out;
  Sliding window;
  std::optional<ActivationKind> activation;

  ValueId build(LayerBuilder& b, ValueId x, const std::string& name, ValueId residual = kNone) const {
    const bool rectifies = activation == ActivationKind::kRelu;
    const BatchNormBlock norm{name + ".normalization", out.name.c_str(), rectifies, residual};
    x = norm.build(b, convolve(b, x, name + ".convolution", in, out, window));
    return activation && !rectifies ? b.emit(Activation(*activation), {x}) : x;
  }
};

/// tp splits the channels between a block's convolutions. Transformers has a ReLU there, whatever the config says.
std::vector<Unit> units_of(bool is_basic, int64_t channels, int64_t stride, bool strides_first, ActivationKind last) {
  constexpr auto kRelu = ActivationKind::kRelu;
  const NamedSize out{"channels", channels};
  if (is_basic) return {{"channels", {"mlp", channels}, {3, stride}, kRelu}, {"mlp", out, {3, 1}, last}};
  const NamedSize inner{"mlp", channels / 4};
  return {{"channels", inner, {1, strides_first ? stride : 1}, kRelu},
          {"gathered", inner, {3, strides_first ? 1 : stride}, kRelu},
          {"mlp", out, {1, 1}, last}};
}

ValueId build_block(LayerBuilder& b, ValueId x, const std::string& name, const std::vector<Unit>& units,
                    int64_t stride) {
  const NamedSize& out = units.back().out;
  const bool keeps_shape = stride == 1 && b.type(x).shape.back() == out.size;
  const ValueId residual =
      keeps_shape ? x : Unit{"channels", out, {1, stride}, std::nullopt}.build(b, x, name + "shortcut");
  for (size_t i = 0; i < units.size(); ++i)
    x = units[i].build(b, x, fmt::format("{}layer.{}", name, i), i + 1 == units.size() ? residual : kNone);
  return x;
}

}  // namespace

ModelSpec describe_resnet(const Config& config) {
  const Task task = read_image_task(config, "ResNet", {224, 224});
  const bool is_basic = config.choice("layer_type", {"bottleneck", "basic"}) == 1;
  const ActivationKind activation = read_activation(config, "hidden_act", ActivationKind::kRelu);
  const auto for_each_stage = [&](const char* key, const Shape& usual, int64_t least, int64_t most) {
    const Shape given = config.has(key) ? config.integers(key) : usual;
    if (given.empty() || given.size() > 16 || std::ranges::min(given) < least || std::ranges::max(given) > most)
      config.reject(key, fmt::format("must have a number from {} to {} for each of up to 16 stages", least, most));
    return given;
  };
  const Shape widths = for_each_stage("hidden_sizes", {256, 512, 1024, 2048}, is_basic ? 1 : 4, kLargestConfigSize);
  const Shape depths = for_each_stage("depths", {3, 4, 6, 3}, 1, kMostBlocks / 16);
  if (depths.size() != widths.size()) config.reject("depths", "must have as many stages as hidden_sizes");
  const Unit stem{"colours", {"channels", config.size("embedding_size", 64)}, {7, 2}, activation};

  ModelSpec model{"", 0, 1, true, "resnet."};
  model.layers.push_back({"stem", [=](LayerBuilder& b, ValueId) {
                            return b.emit(MaxPool({3, 2}),
                                          {stem.build(b, b.batch(batch::kImage), "resnet.embedder.embedder")});
                          }});
  for (size_t stage = 0; stage < depths.size(); ++stage) {
    for (int64_t depth = 0; depth < depths[stage]; ++depth) {
      const int64_t stride = depth == 0 && (stage > 0 || config.flag("downsample_in_first_stage", false)) ? 2 : 1;
      const auto units =
          units_of(is_basic, widths[stage], stride, config.flag("downsample_in_bottleneck", false), activation);
      const std::string name = fmt::format("resnet.encoder.stages.{}.layers.{}.", stage, depth);
      model.layers.push_back({fmt::format("stage.{}.block.{}", stage, depth),
                              [=](LayerBuilder& b, ValueId x) { return build_block(b, x, name, units, stride); }});
    }
  }
  const Initial initial{.deviation = 1 / std::sqrt(static_cast<float>(widths.back())), .is_uniform = true};
  model.layers.push_back({"head", [=](LayerBuilder& b, ValueId x) {
                            return classifier_head(b, mean_pool(b, x), "classifier.1", task.labels, initial);
                          }});
  model.task = task;
  model.head_prefixes = {"classifier."};
  model.normalises_batches = true;
  model.class_prefix = "ResNet";
  return model;
}

}  // namespace weft
