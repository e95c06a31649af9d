// The language-model head and its cross-entropy. The graph holds HeadLoss; the compiler expands it into products
// and loss kernels over bounded runs of tokens, so that a microbatch's logits never exist all at once.
#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (hidden, weight, targets[, bias]) -> the loss summed over targets, in fp64. Rows of the weight past `vocabulary` are
/// padding. With gradients it also gives those of hidden, weight and bias, times the step's loss scale.
struct HeadLoss final : Op {
  static constexpr std::string_view kName = "head_loss";
  int64_t vocabulary;
  bool counts_hits;  ///< adds the targets that have the highest logit to the step's totals
  bool with_gradients;

  explicit HeadLoss(int64_t classes, bool with_hits = false, bool gradients = false)
      : vocabulary(classes), counts_hits(with_hits), with_gradients(gradients) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] std::string attributes() const override { return with_gradients ? "with gradients" : ""; }
  [[nodiscard]] bool takes_addend(int output) const override { return output != 1; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    // Each target's loss is counted by the shard that holds the target, so the loss too is a partial sum over v.
    Signature signature{{"bsh", "vh", "bs"},
                        {""},
                        {DType::kF64, inputs.at(0).dtype, DType::kF32, DType::kF32},
                        counts_hits ? "hv" : "h"};
    if (with_gradients) signature.outputs = {"", "bsh", "vh"};
    if (inputs.size() > 3) signature.inputs.emplace_back("v");
    if (inputs.size() > 3 && with_gradients) signature.outputs.emplace_back("v");
    return signature;
  }
  void differentiate(Gradient& gradient) const override {
    const Values outputs = gradient.emit_all(HeadLoss(vocabulary, counts_hits, true), gradient.inputs());
    gradient.replace_result(outputs[0]);
    gradient.give(0, outputs[1]);
    gradient.give(1, outputs[2]);
    if (outputs.size() > 3) gradient.give(3, outputs[3]);
  }
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] double flops(const Types& inputs, const Types& /*outputs*/) const override {
    const double product = 2 * static_cast<double>(inputs[0].elements()) * static_cast<double>(inputs[1].shape[0]);
    return with_gradients ? 3 * product : product;
  }
};

/// (logits [tokens, v], targets) -> the log-sum-exp over this shard's classes; -inf if all are padding.
/// A token without a target gets 0.
struct LogitStats final : Op {
  static constexpr std::string_view kName = "logit_stats";
  int64_t vocabulary;

  explicit LogitStats(int64_t classes) : vocabulary(classes) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"tv", "t"}, {"t"}, {DType::kF32}};
  }
};

/// (logits, targets[, every shard's LogitStats [shards, tokens]]) -> (loss[, the logits' gradient, over the logits]).
/// With all the classes it needs no statistics, and reads a token's logits from memory once.
struct LogitLoss final : Op {
  static constexpr std::string_view kName = "logit_loss";
  int64_t vocabulary;
  bool with_gradient;

  LogitLoss(int64_t classes, bool gradient) : vocabulary(classes), with_gradient(gradient) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 0; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"tv", "t"}, {""}, {DType::kF64, inputs.at(0).dtype}};
    if (inputs.size() > 2) signature.inputs.emplace_back("nt");
    if (with_gradient) signature.outputs.emplace_back("tv");
    return signature;
  }

  /// Each token's loss, so that they are summed in one order.
  [[nodiscard]] int64_t workspace(const Types& inputs, const Target& /*target*/) const override {
    return inputs[1].elements() * size_of(DType::kF64);
  }
};

/// (logits of all classes, targets) -> how many targets are their token's first highest logit, in fp64.
struct LogitHits final : Op {
  static constexpr std::string_view kName = "logit_hits";
  int64_t vocabulary;

  explicit LogitHits(int64_t classes) : vocabulary(classes) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"tv", "t"}, {""}, {DType::kF64}, "v"};
  }
  [[nodiscard]] int64_t workspace(const Types& inputs, const Target& /*target*/) const override {
    return inputs[1].elements() * size_of(DType::kF64);
  }
};

}  // namespace weft
