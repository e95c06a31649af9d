#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

struct BatchNormOptions {
  int64_t group = 0;  ///< the consecutive rows whose statistics it takes; 0 to take the running ones
  float epsilon = 1e-5F;
  bool adds = false;       ///< a residual, after the weight and the bias
  bool rectifies = false;  ///< after that

  [[nodiscard]] std::string text() const {
    return fmt::format("{}, eps {}{}", group > 0 ? fmt::format("groups of {}", group) : "running", epsilon,
                       rectifies ? ", relu" : "");
  }
};

/// (x, weight, bias, statistics, incoming[, y]) -> (x's gradient, in fp32 the weight's and the bias's[, the
/// residual's]). It has the last of each where it both adds and rectifies.
struct BatchNormGrad final : NamedOp<BatchNormGrad> {
  static constexpr std::string_view kName = "batch_norm_grad";
  BatchNormOptions options;

  explicit BatchNormGrad(const BatchNormOptions& own) : options(own) {}

  [[nodiscard]] std::string attributes() const override { return options.text(); }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 1 || output == 2; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const DType dtype = inputs.at(0).dtype;
    Signature signature{
        {"bhwc", "c", "c", "bqc", "bhwc"}, {"bhwc", "c", "c"}, {dtype, DType::kF32, DType::kF32, dtype}, "hwq"};
    if (!options.adds || !options.rectifies) return signature;
    signature.inputs.emplace_back("bhwc");
    signature.outputs.emplace_back("bhwc");
    return signature;
  }

  [[nodiscard]] double traffic(const Types& inputs, const Types& outputs, bool has_addend) const override {
    return Op::traffic(inputs, outputs, has_addend) + 2 * static_cast<double>(inputs[0].bytes());
  }
};

/// (x, weight, bias, running mean, running variance, segments[, residual]) -> (y, for each row the mean and the
/// reciprocal deviation that it took[, a total]). The running ones and the total have all channels on every rank.
/// With a group, the total's rows are the sums of the groups' means, of their unbiased variances, and of ones. A group
/// of filler rows is left out of it.
struct BatchNorm final : NamedOp<BatchNorm> {
  static constexpr std::string_view kName = "batch_norm";
  static constexpr int kResidual = 6;
  BatchNormOptions options;

  explicit BatchNorm(const BatchNormOptions& own) : options(own) {}

  [[nodiscard]] std::string attributes() const override { return options.text(); }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 2; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"bhwc", "c", "c", "z", "z", "bt"},
                        {"bhwc", "bqc"},
                        {inputs.at(0).dtype, DType::kF32, DType::kF64},
                        "hwztqn",
                        {{'q', 2}, {'n', 3}}};
    if (options.adds) signature.inputs.emplace_back("bhwc");
    if (options.group > 0) signature.outputs.emplace_back("nz");
    return signature;
  }

  void differentiate(Gradient& gradient) const override {
    Values inputs{gradient.input(0), gradient.input(1), gradient.input(2), gradient.output(1), gradient.incoming()};
    if (options.adds && options.rectifies) inputs.push_back(gradient.output(0));
    const Values gradients = gradient.emit_all(BatchNormGrad(options), inputs);
    gradient.give_in_order({gradients[0], gradients[1], gradients[2]});
    if (options.adds) gradient.give(kResidual, options.rectifies ? gradients[3] : gradient.incoming());
  }

  [[nodiscard]] double traffic(const Types& inputs, const Types& outputs, bool /*has_addend*/) const override {
    return Op::traffic(inputs, outputs, false) + (options.group > 0 ? static_cast<double>(inputs[0].bytes()) : 0);
  }
};

/// (a running statistic, a step's total of BatchNorm, its squared gradients) -> the next one, in place, which lies a
/// tenth of the way to the groups' mean. A step that has no finite gradient changes nothing.
struct FollowStatistic final : NamedOp<FollowStatistic> {
  static constexpr std::string_view kName = "follow_statistic";
  int row;  ///< of the total

  explicit FollowStatistic(int of_total) : row(of_total) {}

  [[nodiscard]] std::string attributes() const override { return row == 0 ? "mean" : "variance"; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"z", "nz", ""}, {"z"}, {DType::kF32}, "nz"};
  }
};

}  // namespace weft
