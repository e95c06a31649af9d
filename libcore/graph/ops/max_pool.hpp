#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"
#include "graph/ops/sliding.hpp"

namespace weft {

/// x -> each window's highest value; or (x, that, incoming) -> x's gradient. Of equal values, the first gets it.
struct MaxPool final : NamedOp<MaxPool> {
  static constexpr std::string_view kName = "max_pool";
  Sliding window;

  explicit MaxPool(Sliding sliding) : window(sliding) {}

  [[nodiscard]] std::string attributes() const override {
    return fmt::format("side {}, stride {}", window.side, window.stride);
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const TensorType& x = inputs.at(0);
    if (inputs.size() > 1) return {{"bhwc", "bxyc", "bxyc"}, {"bhwc"}, {x.dtype}, "hwxy"};
    return {{"bhwc"},
            {"bxyc"},
            {x.dtype},
            "hwxy",
            {{'x', window.places_in(x.shape.at(1))}, {'y', window.places_in(x.shape.at(2))}}};
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.input(0), gradient.output(0), gradient.incoming()}));
  }
};

}  // namespace weft
