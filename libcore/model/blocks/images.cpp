#include "model/blocks/images.hpp"

#include <cmath>

#include "graph/ops/batch_norm.hpp"
#include "graph/ops/einsum.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/pixels.hpp"
#include "graph/ops/product.hpp"

namespace weft {

Task read_image_task(const Config& config, const std::string& class_prefix, const ImageShape& image) {
  const std::string architecture = class_prefix + kImageClassifierSuffix;
  config.allow_only_items("architectures", {architecture, class_prefix + "Model"});
  config.allow_only("num_channels", {"3"});
  Task task = read_task(config.is_classifier() ? config : config.as_classifier(architecture, 2), "classify");
  task.image = image;
  return task;
}

ValueId convolve(LayerBuilder& b, ValueId x, const std::string& name, const char* in, const NamedSize& out,
                 const Sliding& window, bool bias) {
  if (b.type(x).dtype != b.options().precision) x = b.emit(Pixels(b.options().precision), {x});
  // He's, by the outputs.
  const auto deviation = static_cast<float>(std::sqrt(2 / static_cast<double>(out.size * window.side * window.side)));
  return b.linear(x, {.name = name,
                      .in = {{in, b.type(x).shape.back()}},
                      .out = {out},
                      .deviation = deviation,
                      .bias = bias,
                      .window = window});
}

ValueId BatchNormBlock::build(LayerBuilder& b, ValueId x) const {
  const int64_t width = b.type(x).shape.back();
  const auto vector = [&](const std::string& full_name, float value) {
    return b.parameter({full_name, {{channels, width}}, {full_name, {width}}, {value}});
  };
  const auto running = [&](const char* statistic, int row) {
    return b.state(name + statistic, {"statistics", width}, static_cast<float>(row),
                   {std::make_shared<FollowStatistic>(row), name});
  };
  Values inputs{x,
                vector(name + ".weight", 1),
                vector(name + ".bias", 0),
                running(".running_mean", 0),
                running(".running_var", 1),
                b.batch(batch::kSegments)};
  if (residual != kNone) inputs.push_back(residual);
  const bool takes_groups = b.options().purpose == Purpose::kTraining && !b.freezes();
  const Values outputs = b.emit_all(
      BatchNorm({takes_groups ? b.options().norm_group : 0, static_cast<float>(epsilon), residual != kNone, rectifies}),
      inputs);
  if (takes_groups) b.add_total({name, outputs[2]});
  return outputs[0];
}

ValueId mean_pool(LayerBuilder& b, ValueId x) {
  const Shape shape = b.type(x).shape;
  return b.emit(Einsum({"bhwc"}, "bsc", {{'s', b.options().seq_len}}, 1 / static_cast<double>(shape[1] * shape[2])),
                {x});
}

/// The class token and the patches' bias are tables of one row, which give zeros for the id 1.
ValueId embed_patches(LayerBuilder& b, const std::string& prefix, int64_t hidden, float deviation) {
  const int64_t side = b.image().patch;
  const auto tensor = [&](const std::string& name, const Dims& dims, const Shape& stored, int row_dims, float own) {
    return b.not_of_blocks(b.parameter({prefix + name, dims, {prefix + name, stored, row_dims}, {0, own}}));
  };
  const auto looked_up = [&](ValueId table, const BatchInput& ids) {
    return b.emit(Embedding(), {table, b.batch(ids)});
  };
  const NamedSize width{"hidden", hidden};
  const int64_t tokens = b.image().tokens();
  const ValueId patches = b.emit(Pixels(b.options().precision, side, b.options().seq_len), {b.batch(batch::kImage)});
  const ValueId weight = tensor("patch_embeddings.projection.weight", {width, {"patch", 3 * side * side}},
                                {hidden, 3, side, side}, 1, deviation);
  ValueId sum = b.emit(Product("bsp", "hp", "bsh"), {patches, weight});
  sum = b.add(sum, looked_up(tensor("patch_embeddings.projection.bias", {{"one", 1}, width}, {hidden}, 2, 0),
                             batch::kTokenTypes));
  sum = b.add(sum, looked_up(tensor("cls_token", {{"one", 1}, width}, {1, 1, hidden}, 0, deviation), batch::kTokens));
  return b.add(
      sum, looked_up(tensor("position_embeddings", {{"position", tokens}, width}, {1, tokens, hidden}, 0, deviation),
                     batch::kPositions));
}

ValueId classifier_head(LayerBuilder& b, ValueId x, const std::string& name, int64_t labels, Initial initial) {
  const ValueId table = b.table(name + ".weight", {"labels", labels}, b.type(x).shape.back(), initial);
  return b.head({x, table, labels, b.bias_beside(table, name + ".bias")});
}

}  // namespace weft
