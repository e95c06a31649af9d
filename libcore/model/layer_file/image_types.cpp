#include "base/error.hpp"
#include "graph/ops/max_pool.hpp"
#include "model/blocks/images.hpp"
#include "model/layer_type.hpp"

namespace weft {
namespace {

ValueId image_features(const LayerBuilder& b, const LayerCall& call) {
  const Shape shape = b.type(call.features(b)).shape;
  if (shape.size() != 4) refuse("needs an input of [batch, height, width, channels], but gets {}", to_string(shape));
  return call.inputs[0];
}

bool reads_images(LayerBuilder& b, const LayerCall& call) {
  return call.model.task.reads_images() && call.inputs == Values{b.batch(batch::kImage)};
}

Sliding window_of(const LayerBuilder& b, ValueId x, LayerArguments& arguments, int64_t usual_stride) {
  constexpr int64_t kWidest = 64;
  const Sliding window{arguments.integer("size", 3, 1, kWidest), arguments.integer("stride", usual_stride, 1, kWidest)};
  const Shape shape = b.type(x).shape;
  if (std::min(shape[1], shape[2]) + 2 * window.padding() < window.side)
    arguments.reject("size", fmt::format("is more than the {} by {} pixels that are left; stride less before it",
                                         shape[1], shape[2]));
  return window;
}

ValueId convolution(LayerBuilder& b, const LayerCall& call) {
  LayerArguments& arguments = call.arguments;
  const ValueId x = reads_images(b, call) ? call.inputs[0] : image_features(b, call);
  const size_t split = arguments.choice("shard", {"none", "outputs", "inputs"});
  const NamedSize out{split == 1 ? "mlp" : "out", arguments.size("width", b.type(x).shape.back())};
  const Sliding window = window_of(b, x, arguments, 1);
  return convolve(b, x, call.name, split == 2 ? "mlp" : "in", out, window, arguments.flag("bias", false));
}

ValueId batch_norm(LayerBuilder& b, const LayerCall& call) {
  const int tied_before = b.parameter_uses().tied;
  const BatchNormBlock block{.name = call.name,
                             .channels = call.arguments.flag("shard", false) ? "mlp" : "channels",
                             .rectifies = call.arguments.flag("relu", false),
                             .epsilon = call.arguments.number("eps", 1e-5, 1e-30, 1)};
  const ValueId y = block.build(b, image_features(b, call));
  if (b.parameter_uses().tied > tied_before)
    refuse("cannot be shared, since each use has statistics of its own; give it its own name");
  return y;
}

ValueId patches(LayerBuilder& b, const LayerCall& call) {
  if (!reads_images(b, call) || b.image().patch == 0)
    refuse(R"(cuts up the batch's images; give it input = "batch.image", and set patch_size at the top of the file)");
  return embed_patches(b, call.name + ".", call.arguments.size("width"), call.model.deviation);
}

}  // namespace

std::map<std::string, LayerType> image_layer_types() {
  const auto max_pool = [](LayerBuilder& b, const LayerCall& call) {
    const ValueId x = image_features(b, call);
    return b.emit(MaxPool(window_of(b, x, call.arguments, 2)), {x});
  };
  return {{"convolution", convolution},
          {"batch_norm", batch_norm},
          {"patches", patches},
          {"max_pool", max_pool},
          {"mean_pool", [](LayerBuilder& b, const LayerCall& call) { return mean_pool(b, image_features(b, call)); }}};
}

}  // namespace weft
