#pragma once

#include "base/portable.hpp"
#include "graph/autodiff.hpp"

namespace weft {

/// The batch's images -> the same in the model's precision; or, with a `patch`, [batch, tokens, colours * patch^2].
/// The squares then go row by row, from the second token on, and the other tokens are zeros.
struct Pixels final : NamedOp<Pixels> {
  static constexpr std::string_view kName = "pixels";
  DType dtype;
  int64_t patch, tokens;

  explicit Pixels(DType precision, int64_t side = 0, int64_t count = 0)
      : dtype(precision), patch(side), tokens(count) {}

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    if (patch == 0) return {{"bhwc"}, {"bhwc"}, {dtype}, "hwc"};
    return {{"bhwc"}, {"bsp"}, {dtype}, "hwcsp", {{'s', tokens}, {'p', inputs.at(0).shape.back() * patch * patch}}};
  }

  void differentiate(Gradient& gradient) const override { gradient.incoming(); }
};

/// Where the elements of its output come from.
struct PixelOrder {
  PixelOrder(const Pixels& op, const Shape& images)
      : patch(op.patch), tokens(op.tokens), height(images[1]), width(images[2]), colours(images[3]) {}

  [[nodiscard]] WEFT_PORTABLE float element(const float* images, int64_t at) const {
    if (patch == 0) return images[at];
    const int64_t token = at / (colours * patch * patch);
    const int64_t square = token % tokens - 1;
    const int64_t across = width / patch;
    if (square < 0 || square >= height / patch * across) return 0;
    const int64_t row = token / tokens * height + square / across * patch + at / patch % patch;
    return images[(row * width + square % across * patch + at % patch) * colours + at / (patch * patch) % colours];
  }

  int64_t patch, tokens, height, width, colours;
};

}  // namespace weft
