#pragma once

#include <fmt/format.h>

#include <array>

#include "graph/autodiff.hpp"

namespace weft {

enum class NormKind : uint8_t {
  kLayer,  ///< subtracts the mean, and has a bias
  kRms,
  kCentred,     ///< subtracts the mean, and has no bias
  kRmsFromOne,  ///< multiplies by 1 + its weight, as Gemma's does
};

inline bool subtracts_mean(NormKind kind) { return kind == NormKind::kLayer || kind == NormKind::kCentred; }
inline float weight_offset(NormKind kind) { return kind == NormKind::kRmsFromOne ? 1 : 0; }

/// (x, weight, statistics, incoming) -> (x's gradient, the weight's in fp32[, the bias's in fp32]).
struct NormGrad final : NamedOp<NormGrad> {
  static constexpr std::string_view kName = "norm_grad";
  NormKind kind;

  explicit NormGrad(NormKind norm_kind) : kind(norm_kind) {}
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string rows = any_factors(inputs.at(0).rank() - 1);
    Signature signature{{rows + "z", "z", rows + "y", rows + "z"},
                        {rows + "z", "z"},
                        {inputs[0].dtype, DType::kF32, DType::kF32},
                        "yz"};
    if (kind == NormKind::kLayer) signature.outputs.emplace_back("z");
    return signature;
  }
};

/// (x, weight[, bias]) -> (x normalised over its last dimension, each row's mean and reciprocal deviation).
/// With `adds`, which only fusion sets, x is the sum of the first input and a last one, and is a third output.
struct Norm final : NamedOp<Norm> {
  static constexpr std::string_view kName = "norm";
  NormKind kind;
  float epsilon;
  bool adds;

  Norm(NormKind norm_kind, double eps, bool with_add = false)
      : kind(norm_kind), epsilon(static_cast<float>(eps)), adds(with_add) {}
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("{}, eps {}",
                       std::array{"layer", "rms", "centred", "rms from one"}.at(static_cast<size_t>(kind)), epsilon);
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string rows = any_factors(inputs.at(0).rank() - 1);
    Signature signature{{rows + "z", "z"}, {rows + "z", rows + "y"}, {inputs[0].dtype, DType::kF32}, "yz", {{'y', 2}}};
    if (kind == NormKind::kLayer) signature.inputs.emplace_back("z");
    if (adds) {
      signature.inputs.push_back(rows + "z");
      signature.outputs.push_back(rows + "z");
      signature.dtypes.push_back(inputs[0].dtype);
    }
    return signature;
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give_in_order(gradient.emit_all(
        NormGrad(kind), {gradient.input(0), gradient.input(1), gradient.output(1), gradient.incoming()}));
  }
};

}  // namespace weft
