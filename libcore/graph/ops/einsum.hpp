#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (a[, b]) -> scale * the sum of a * b over the factors that the output lacks, + offset. It is any einsum of one or
/// two operands, and so also transposes, broadcasts, reduces and multiplies elementwise. Its kernels are plain loops:
/// what is one matrix product should be a Product.
struct Einsum final : NamedOp<Einsum> {
  static constexpr std::string_view kName = "einsum";
  static constexpr int kMostFactors = 8;  ///< kept, and again summed

  std::vector<std::string> operands;
  std::string result;
  std::map<char, int64_t> sizes;  ///< of the result's factors that no operand has
  float scale;
  float offset;  ///< only where nothing is summed, or every partial sum would hold it

  Einsum(std::vector<std::string> in, std::string out, std::map<char, int64_t> new_sizes = {}, double times = 1,
         double plus = 0)
      : operands(std::move(in)),
        result(std::move(out)),
        sizes(std::move(new_sizes)),
        scale(static_cast<float>(times)),
        offset(static_cast<float>(plus)) {}

  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {operands, {result}, {inputs.at(0).dtype}, "", sizes};
  }
  void differentiate(Gradient& gradient) const override;
};

/// An Einsum at local shapes. A stride is 0 in an operand that lacks the factor, or is absent.
struct EinsumLoops {
  struct Loop {
    int64_t count = 1, a_stride = 0, b_stride = 0;
  };

  EinsumLoops(const Einsum& op, const Types& inputs, const Shape& output);

  // Innermost first, and filled up with loops of one turn.
  Loop kept[Einsum::kMostFactors], summed[Einsum::kMostFactors];
  int64_t outputs = 1, terms = 1;
};

}  // namespace weft
