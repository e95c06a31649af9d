#pragma once

#include <fmt/format.h>

#include <array>

#include "graph/autodiff.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/sliding.hpp"

namespace weft {

enum class ConvolutionPass : uint8_t {
  kForward,  ///< (x, weight [out, in, side, side]) -> y
  kInput,    ///< (y's gradient, weight) -> x's
  kWeight,   ///< (y's gradient, x) -> the weight's, in fp32
};

/// The shapes that the three passes share.
struct ConvolutionShapes {
  Shape x, weight, y;

  /// As a product of each place's window with the weight.
  [[nodiscard]] MatrixForm form() const { return {y[0] * y[1] * y[2], y[3], product_of(weight) / y[3], false, true}; }
};

struct Convolution final : NamedOp<Convolution> {
  static constexpr std::string_view kName = "convolution";
  Sliding window;
  ConvolutionPass pass;
  int64_t height, width;  ///< of x

  Convolution(Sliding sliding, const Shape& x, ConvolutionPass own = ConvolutionPass::kForward)
      : window(sliding), pass(own), height(x.at(1)), width(x.at(2)) {}

  [[nodiscard]] std::string attributes() const override {
    return fmt::format("{}, stride {}", std::array{"forward", "input", "weight"}.at(static_cast<size_t>(pass)),
                       window.stride);
  }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return pass == ConvolutionPass::kWeight; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"bhwi", "oiuv"},
                        {"bxyo"},
                        {inputs.at(0).dtype},
                        "hwuvxy",
                        {{'h', height},
                         {'w', width},
                         {'u', window.side},
                         {'v', window.side},
                         {'x', window.places_in(height)},
                         {'y', window.places_in(width)}}};
    if (pass == ConvolutionPass::kForward) return signature;
    std::swap(signature.inputs[0], signature.outputs[0]);
    if (pass == ConvolutionPass::kInput) return signature;
    std::swap(signature.inputs[1], signature.outputs[0]);
    signature.dtypes = {DType::kF32};
    return signature;
  }

  void differentiate(Gradient& gradient) const override {
    const Shape x = gradient.type(gradient.input(0)).shape;
    gradient.give(
        0, gradient.emit(Convolution(window, x, ConvolutionPass::kInput), {gradient.incoming(), gradient.input(1)}));
    gradient.give(
        1, gradient.emit(Convolution(window, x, ConvolutionPass::kWeight), {gradient.incoming(), gradient.input(0)}));
  }

  [[nodiscard]] ConvolutionShapes shapes(const Types& inputs) const {
    const Shape output = output_types(*this, inputs).front().shape;
    if (pass == ConvolutionPass::kForward) return {inputs[0].shape, inputs[1].shape, output};
    if (pass == ConvolutionPass::kInput) return {output, inputs[1].shape, inputs[0].shape};
    return {inputs[1].shape, output, inputs[0].shape};
  }

  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] double flops(const Types& inputs, const Types& /*outputs*/) const override {
    const MatrixForm form = shapes(inputs).form();
    return 2 * static_cast<double>(form.m * form.n) * static_cast<double>(form.k);
  }
};

}  // namespace weft
