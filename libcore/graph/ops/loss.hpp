// The language-model head and its cross-entropy. The graph holds HeadLoss; the compiler expands it into products
// and loss kernels over bounded runs of tokens, so that a microbatch's logits never exist all at once.
#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (hidden, weight, targets[, bias]) -> (loss[, gradients][, hits]). The loss is summed over targets, in fp64. Rows of
/// the weight past `vocabulary` are padding. The gradients are those of hidden, weight and bias.
/// `by_token`, the loss is each token's, in fp32, and the gradients need that of each of those as a last input.
struct HeadLoss final : NamedOp<HeadLoss> {
  static constexpr std::string_view kName = "head_loss";
  int64_t vocabulary;
  bool counts_hits;       ///< the targets that have the highest logit
  float gradient_weight;  ///< which, with the step's loss scale, multiplies the gradients; 0 for none
  bool by_token;
  float cap = 0;  ///< of a SoftCap on the logits; 0 for none

  explicit HeadLoss(int64_t classes, bool with_hits = false, float weight = 0, bool of_each_token = false)
      : vocabulary(classes), counts_hits(with_hits), gradient_weight(weight), by_token(of_each_token) {}

  [[nodiscard]] bool has_gradients() const { return gradient_weight != 0; }
  [[nodiscard]] bool has_bias(size_t inputs) const { return inputs > (by_token && has_gradients() ? 4 : 3); }
  [[nodiscard]] std::string attributes() const override {
    return std::string(by_token ? (has_gradients() ? "by token, " : "by token") : "") +
           (has_gradients() ? "with gradients" : "") + (cap > 0 ? " cap " + std::to_string(cap) : "");
  }
  [[nodiscard]] bool takes_addend(int output) const override {
    return output == 0 ? !by_token : output != 1 || !has_gradients();
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    // Each target's loss is counted by the shard that holds the target, so the loss too is a partial sum over v.
    Signature signature{
        {"bsh", "vh", "bs"}, {by_token ? "bs" : ""}, {by_token ? DType::kF32 : DType::kF64}, counts_hits ? "hv" : "h"};
    const auto add_output = [&](bool is_wanted, const char* factors, DType dtype) {
      if (!is_wanted) return;
      signature.outputs.emplace_back(factors);
      signature.dtypes.push_back(dtype);
    };
    if (has_bias(inputs.size())) signature.inputs.emplace_back("v");
    if (by_token && has_gradients()) signature.inputs.emplace_back("bs");
    add_output(has_gradients(), "bsh", inputs.at(0).dtype);
    add_output(has_gradients(), "vh", DType::kF32);
    add_output(has_gradients() && has_bias(inputs.size()), "v", DType::kF32);
    add_output(counts_hits, "", DType::kF64);
    return signature;
  }

  void differentiate(Gradient& gradient) const override {
    Values inputs = gradient.inputs();
    if (by_token) inputs.push_back(gradient.incoming());
    HeadLoss with_gradients = *this;
    with_gradients.gradient_weight = by_token ? 1 : gradient.loss_weight(0);
    const Values outputs = gradient.emit_all(with_gradients, inputs);
    if (!by_token) gradient.replace_total(0, outputs[0]);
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

/// (logits, targets[, every shard's LogitStats [shards, tokens]][, each token's weight]) -> (loss[, the logits'
/// gradient, over the logits]). With all the classes it needs no statistics, and reads a token's logits from memory
/// once.
struct LogitLoss final : NamedOp<LogitLoss> {
  static constexpr std::string_view kName = "logit_loss";
  int64_t vocabulary;
  float gradient_weight;  ///< these two as HeadLoss has them
  bool by_token;

  LogitLoss(int64_t classes, float weight, bool of_each_token = false)
      : vocabulary(classes), gradient_weight(weight), by_token(of_each_token) {}

  [[nodiscard]] bool has_gradient() const { return gradient_weight != 0; }
  [[nodiscard]] bool has_weights() const { return by_token && has_gradient(); }
  [[nodiscard]] bool has_statistics(size_t inputs) const { return inputs > (has_weights() ? 3 : 2); }
  [[nodiscard]] bool takes_addend(int output) const override { return output == 0 && !by_token; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"tv", "t"}, {by_token ? "t" : ""}, {by_token ? DType::kF32 : DType::kF64, inputs.at(0).dtype}};
    if (has_statistics(inputs.size())) signature.inputs.emplace_back("nt");
    if (has_weights()) signature.inputs.emplace_back("t");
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
