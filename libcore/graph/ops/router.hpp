#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

inline constexpr int kMostExpertGroups = 64;

/// How a token picks its experts. Of equal scores, the lower expert or group wins.
struct RouterOptions {
  int picks = 1;
  bool is_sigmoid = false;  ///< scores are each logit's sigmoid, and not their softmax
  bool normalises = true;   ///< the picks' weights sum to 1
  float scale = 1;          ///< multiplies them after that
  /// Picks come only from the `kept_groups` runs of experts whose two best scores have the highest sum.
  int groups = 1, kept_groups = 1;
  bool has_bias = false;  ///< which is added to the scores for picking, but not for the weights
};

/// (logits, picks, the weights' gradient[, shares]) -> the logits' gradient. With shares it has the balance loss's too,
/// which is divided by the step's tokens.
struct RouterGrad final : NamedOp<RouterGrad> {
  static constexpr std::string_view kName = "router_grad";
  RouterOptions options;
  float balance_weight;
  DType dtype;

  RouterGrad(const RouterOptions& own, float weight, DType precision)
      : options(own), balance_weight(weight), dtype(precision) {}
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    Signature signature{{"bse", "bsk", "bsk"}, {"bse"}, {dtype}, "ek"};
    if (balance_weight != 0) signature.inputs.emplace_back("e");
    return signature;
  }
};

/// (fp32 logits, segments[, bias][, shares]) -> (each pick's weight, its expert[, each expert's number of picks, the
/// balance loss]). Padding picks kNone, and is not counted. The loss is the sum over tokens of
/// experts * (shares . softmax(logits)), where the shares are those of the last step's picks.
struct Router final : NamedOp<Router> {
  static constexpr std::string_view kName = "router";
  RouterOptions options;
  DType precision;  ///< of the logits' gradient

  Router(const RouterOptions& own, DType dtype) : options(own), precision(dtype) {}
  [[nodiscard]] bool has_shares(size_t inputs) const { return inputs > (options.has_bias ? 3 : 2); }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("top {} by {}", options.picks, options.is_sigmoid ? "sigmoid" : "softmax");
  }
  [[nodiscard]] bool takes_addend(int output) const override { return output >= 2; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"bse", "bs"},
                        {"bsk", "bsk"},
                        {DType::kF32, DType::kI32, DType::kF64, DType::kF64},
                        "ek",
                        {{'k', options.picks}}};
    signature.inputs.resize(inputs.size(), "e");
    if (has_shares(inputs.size())) signature.outputs.insert(signature.outputs.end(), {"e", ""});
    return signature;
  }
  void differentiate(Gradient& gradient) const override {
    const float weight = has_shares(gradient.inputs().size()) ? gradient.loss_weight(3) : 0;
    Values inputs{gradient.input(0), gradient.output(1), gradient.incoming()};
    if (weight != 0) inputs.push_back(gradient.inputs().back());
    gradient.give(0, gradient.emit(RouterGrad(options, weight, precision), inputs));
  }
};

/// (state, a step's picks of each expert, its squared gradients) -> the next state, in place. With a rate, that is a
/// bias, which moves so far towards an even load. Without, it is each expert's share of the picks.
/// A step that has no tokens, or no finite gradient, changes nothing.
struct Rebalance final : NamedOp<Rebalance> {
  static constexpr std::string_view kName = "rebalance";
  float bias_rate;

  explicit Rebalance(float rate = 0) : bias_rate(rate) {}
  [[nodiscard]] std::string attributes() const override { return bias_rate > 0 ? "bias" : "shares"; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"e", "e", ""}, {"e"}, {DType::kF32}, "e"};
  }
};

}  // namespace weft
