#pragma once

#include <fmt/format.h>

#include <cmath>

#include "base/portable.hpp"
#include "graph/autodiff.hpp"

namespace weft {

/// (segments, each token's loss, the same under the reference) -> (the sums over pairs of DPO's loss, of the rewards'
/// margin and of whether that is positive, in fp64[, the gradient of each token's loss]).
/// Taken as one run of tokens, the microbatch has each chosen answer in an odd segment, and its rejected one in the
/// next.
struct PreferenceLoss final : NamedOp<PreferenceLoss> {
  static constexpr std::string_view kName = "preference_loss";
  static constexpr int kSums = 3;
  double beta;
  float gradient_weight;  ///< 0 for no gradient. The head applies the step's loss scale

  explicit PreferenceLoss(double own_beta, float weight = 0) : beta(own_beta), gradient_weight(weight) {}

  [[nodiscard]] std::string attributes() const override {
    return fmt::format("beta {}{}", beta, gradient_weight != 0 ? ", with gradient" : "");
  }
  [[nodiscard]] bool takes_addend(int output) const override { return output < kSums; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    Signature signature{{"bs", "bs", "bs"}, {"", "", ""}, {DType::kF64, DType::kF64, DType::kF64, DType::kF32}, "s"};
    if (gradient_weight != 0) signature.outputs.emplace_back("bs");
    return signature;
  }
  void differentiate(Gradient& gradient) const override {
    const Values outputs = gradient.emit_all(PreferenceLoss(beta, gradient.loss_weight(0)), gradient.inputs());
    for (int sum = 0; sum < kSums; ++sum) gradient.replace_total(sum, outputs[sum]);
    gradient.give(1, outputs[kSums]);
  }
};

WEFT_PORTABLE bool starts_pair(const int32_t* segments, int64_t token) {
  return segments[token] % 2 == 1 && (token == 0 || segments[token - 1] != segments[token]);
}

/// 1 in a chosen answer, -1 in a rejected one, and 0 in padding.
WEFT_PORTABLE int side_of(int32_t segment) { return segment == 0 ? 0 : 2 * (segment % 2) - 1; }

/// -log(sigmoid(margin)).
WEFT_PORTABLE double preference_loss_at(double margin) { return fmax(-margin, 0.0) + log1p(exp(-fabs(margin))); }

}  // namespace weft
