#pragma once

// The parts of image models. Features are [batch, height, width, channels].

#include "model/layer_builder.hpp"

namespace weft {

/// A classifier's or a regression's, on images of that shape. Refuses any but three colours.
Task read_image_task(const Config& config, const std::string& class_prefix, const ImageShape& image);

/// `x` may be the batch's images. The default policy splits channels that are named "mlp".
ValueId convolve(LayerBuilder& b, ValueId x, const std::string& name, const char* in, const NamedSize& out,
                 const Sliding& window, bool bias = false);

struct BatchNormBlock {
  std::string name;
  const char* channels = "channels";
  bool rectifies = false;
  ValueId residual = kNone;
  double epsilon = 1e-5;

  ValueId build(LayerBuilder& b, ValueId x) const;
};

/// The mean over all pixels, as [batch, seq, channels].
ValueId mean_pool(LayerBuilder& b, ValueId x);

/// A ViT's first tokens: its class token and its patches, each with its position.
ValueId embed_patches(LayerBuilder& b, const std::string& prefix, int64_t hidden, float deviation);

/// Ends a classifier in a linear layer of that name.
ValueId classifier_head(LayerBuilder& b, ValueId x, const std::string& name, int64_t labels, Initial initial);

}  // namespace weft
