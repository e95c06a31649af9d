#pragma once

#include "optimizer/optimizer.hpp"

namespace weft {

/// (masters, first moments, second moments, gradients, the model's sum of squared gradients) -> the first three,
/// updated in place[, the masters rounded to bf16]. It clips as it reads.
struct AdamW final : NamedOp<AdamW> {
  static constexpr std::string_view kName = "adamw";
  OptimizerOptions options;
  bool rounds;

  AdamW(const OptimizerOptions& own, bool with_bf16_copy) : options(own), rounds(with_bf16_copy) {}

  [[nodiscard]] std::string attributes() const override { return options.weight_decay > 0 ? "decay" : ""; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"n", "n", "n", "n", ""},
            std::vector<std::string>(rounds ? 4 : 3, "n"),
            {DType::kF32, DType::kF32, DType::kF32, DType::kBF16}};
  }
};

/// As torch.optim.AdamW.
class AdamWRule final : public UpdateRule {
 public:
  explicit AdamWRule(const OptimizerOptions& options) : options_(options) {}

  [[nodiscard]] std::vector<std::string> slots() const override { return {"exp_avg", "exp_avg_sq"}; }

  [[nodiscard]] Compute step(const UpdateOperands& operands) const override {
    OptimizerOptions options = options_;
    if (!operands.decays) options.weight_decay = 0;
    const std::vector state{operands.master, operands.slots[0], operands.slots[1]};
    Compute step{std::make_shared<AdamW>(options, operands.rounded.present()), state, state};
    step.inputs.insert(step.inputs.end(), {operands.gradient, operands.squared_gradients});
    if (operands.rounded.present()) step.outputs.push_back(operands.rounded);
    return step;
  }

 private:
  OptimizerOptions options_;
};

inline Optimizer make_adamw(const OptimizerOptions& options) {
  const auto rule = std::make_shared<AdamWRule>(options);
  return {rule, rule};
}

}  // namespace weft
