#pragma once

#include <algorithm>

#include "graph/autodiff.hpp"

namespace weft {

/// x -> its sum over all but the last `kept_dims` dimensions, in fp32.
struct BiasGrad final : NamedOp<BiasGrad> {
  static constexpr std::string_view kName = "bias_grad";
  int kept_dims;

  explicit BiasGrad(int kept) : kept_dims(kept) {}
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return operand == 0 && width == product_of(std::span(inputs[0].shape).last(kept_dims));
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string factors = any_factors(inputs.at(0).rank());
    return {{factors}, {factors.substr(factors.size() - kept_dims)}, {DType::kF32}};
  }
};

/// (x, bias) -> x + bias, where the bias has x's last dimensions.
struct AddBias final : NamedOp<AddBias> {
  static constexpr std::string_view kName = "add_bias";

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string factors = any_factors(inputs.at(0).rank());
    const int leading = std::max(0, inputs[0].rank() - inputs.at(1).rank());
    return {{factors, factors.substr(leading)}, {factors}, {inputs[0].dtype}};
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.incoming());
    gradient.give(1, gradient.emit(BiasGrad(gradient.type(gradient.input(1)).rank()), {gradient.incoming()}));
  }
};

}  // namespace weft
