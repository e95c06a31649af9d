// The language-model head and its cross-entropy. The graph holds HeadLoss; the compiler expands it into products
// and loss kernels over bounded runs of tokens, so that a microbatch's logits never exist all at once.
#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (hidden, weight, targets[, bias]) -> (loss[, gradients][, hits]). The loss is summed over targets, in fp64. Rows of
/// the weight past `vocabulary` are padding. The gradients are those of hidden, weight and bias.
struct HeadLoss final : NamedOp<HeadLoss> {
  static constexpr std::string_view kName = "head_loss";
  int64_t vocabulary;
  bool counts_hits;       ///< the targets that have the highest logit
  float gradient_weight;  ///< which, with the step's loss scale, multiplies the gradients; 0 for none

  explicit HeadLoss(int64_t classes, bool with_hits = false, float weight = 0)
      : vocabulary(classes), counts_hits(with_hits), gradient_weight(weight) {}

  [[nodiscard]] bool has_gradients() const { return gradient_weight != 0; }
  [[nodiscard]] std::string attributes() const override { return has_gradients() ? "with gradients" : ""; }
  [[nodiscard]] bool takes_addend(int output) const override { return output != 1 || !has_gradients(); }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    // Each target's loss is counted by the shard that holds the target, so the loss too is a partial sum over v.
    Signature signature{{"bsh", "vh", "bs"}, {""}, {DType::kF64}, counts_hits ? "hv" : "h"};
    const auto add_output = [&](bool is_wanted, const char* factors, DType dtype) {
      if (!is_wanted) return;
      signature.outputs.emplace_back(factors);
      signature.dtypes.push_back(dtype);
    };
    if (inputs.size() > 3) signature.inputs.emplace_back("v");
    add_output(has_gradients(), "bsh", inputs.at(0).dtype);
    add_output(has_gradients(), "vh", DType::kF32);
    add_output(has_gradients() && inputs.size() > 3, "v", DType::kF32);
    add_output(counts_hits, "", DType::kF64);
    return signature;
  }

  void differentiate(Gradient& gradient) const override {
    const Values outputs =
        gradient.emit_all(HeadLoss(vocabulary, counts_hits, gradient.loss_weight(0)), gradient.inputs());
    gradient.replace_total(0, outputs[0]);
    if (counts_hits) gradient.replace_total(1, outputs.back());
    gradient.give(0, outputs[1]);
    gradient.give(1, outputs[2]);
    if (gradient.inputs().size() > 3) gradient.give(3, outputs[3]);
  }

  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] double flops(const Types& inputs, const Types& /*outputs*/) const override {
    const double product = 2 * static_cast<double>(inputs[0].elements()) * static_cast<double>(inputs[1].shape[0]);
    return has_gradients() ? 3 * product : product;
  }
};

/// (logits [tokens, v], targets) -> the log-sum-exp over this shard's classes; -inf if all are padding.
/// A token without a target gets 0.
struct LogitStats final : NamedOp<LogitStats> {
  static constexpr std::string_view kName = "logit_stats";
  int64_t vocabulary;

  explicit LogitStats(int64_t classes) : vocabulary(classes) {}
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"tv", "t"}, {"t"}, {DType::kF32}};
  }
};

/// (logits, targets[, every shard's LogitStats [shards, tokens]]) -> (loss[, the logits' gradient, over the logits]).
/// With all the classes it needs no statistics, and reads a token's logits from memory once.
struct LogitLoss final : NamedOp<LogitLoss> {
  static constexpr std::string_view kName = "logit_loss";
  int64_t vocabulary;
  float gradient_weight;  ///< as HeadLoss has it

  LogitLoss(int64_t classes, float weight) : vocabulary(classes), gradient_weight(weight) {}

  [[nodiscard]] bool has_gradient() const { return gradient_weight != 0; }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 0; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"tv", "t"}, {""}, {DType::kF64, inputs.at(0).dtype}};
    if (inputs.size() > 2) signature.inputs.emplace_back("nt");
    if (has_gradient()) signature.outputs.emplace_back("tv");
    return signature;
  }
};

/// (logits of all classes, targets) -> how many targets are their token's first highest logit, in fp64.
struct LogitHits final : NamedOp<LogitHits> {
  static constexpr std::string_view kName = "logit_hits";
  int64_t vocabulary;

  explicit LogitHits(int64_t classes) : vocabulary(classes) {}
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"tv", "t"}, {""}, {DType::kF64}, "v"};
  }
};

}  // namespace weft
