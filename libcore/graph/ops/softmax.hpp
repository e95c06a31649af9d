#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// x -> its softmax over the last dimension; or (that softmax, incoming) -> x's gradient.
struct Softmax final : NamedOp<Softmax> {
  static constexpr std::string_view kName = "softmax";

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string factors = any_factors(inputs.at(0).rank() - 1) + "z";
    return {std::vector(inputs.size() > 1 ? 2 : 1, factors), {factors}, {inputs[0].dtype}, "z"};
  }
  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.output(0), gradient.incoming()}));
  }
};

}  // namespace weft
