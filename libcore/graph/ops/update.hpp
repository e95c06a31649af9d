// The once-a-step ops, which work on flat runs of parameters.
#pragma once

#include <fmt/format.h>

#include "graph/op.hpp"

namespace weft {

/// gradients -> the sum of their squares, in fp64, divided by the number of ranks that hold the same ones.
struct SumSquares final : Op {
  static constexpr std::string_view kName = "sum_squares";
  int replicas;

  explicit SumSquares(int copies) : replicas(copies) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] std::string attributes() const override { return fmt::format("replicas {}", replicas); }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override { return {{"n"}, {""}, {DType::kF64}}; }

  /// Partial sums: on a GPU, one for each block of threads.
  [[nodiscard]] int64_t workspace(const Types& inputs, const Target& target) const override {
    return target.partial_sums(ceil_div(inputs[0].elements(), 1024), 1024) * size_of(DType::kF64);
  }
};

/// (weights, first moments, second moments, gradients, the model's sum of squared gradients) -> the first three,
/// updated in place[, the weights rounded to bf16]. It clips as it reads. If the sum is not finite, it changes nothing.
struct AdamW final : Op {
  static constexpr std::string_view kName = "adamw";
  bool decays;
  bool rounds;

  AdamW(bool with_decay, bool with_bf16_copy) : decays(with_decay), rounds(with_bf16_copy) {}
  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] std::string attributes() const override { return decays ? "decay" : ""; }

  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"n", "n", "n", "n", ""},
            std::vector<std::string>(rounds ? 4 : 3, "n"),
            {DType::kF32, DType::kF32, DType::kF32, DType::kBF16}};
  }
};

}  // namespace weft
