#pragma once

#include <cstring>

#include "base/portable.hpp"
#include "graph/autodiff.hpp"

namespace weft {

/// (predictions [batch, seq, 1], targets) -> (the sum of the squared errors, in fp64[, the predictions' gradient]).
/// A target has the bits of a score in fp32. Those of kNoTarget are no number.
struct SquaredError final : NamedOp<SquaredError> {
  static constexpr std::string_view kName = "squared_error";
  float gradient_weight;  ///< which, with the step's loss scale, multiplies the gradient; 0 for none

  explicit SquaredError(float weight = 0) : gradient_weight(weight) {}
  [[nodiscard]] std::string attributes() const override { return gradient_weight != 0 ? "with gradient" : ""; }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 0; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"bsv", "bs"}, {""}, {DType::kF64, inputs.at(0).dtype}, "v"};
    if (gradient_weight != 0) signature.outputs.emplace_back("bsv");
    return signature;
  }
  void differentiate(Gradient& gradient) const override {
    const Values outputs = gradient.emit_all(SquaredError(gradient.loss_weight(0)), gradient.inputs());
    gradient.replace_total(0, outputs[0]);
    gradient.give(0, outputs[1]);
  }
};

WEFT_PORTABLE float error_of(float prediction, int32_t target) {
  float score = 0;
  memcpy(&score, &target, sizeof score);
  return target == kNoTarget ? 0 : prediction - score;
}

}  // namespace weft
