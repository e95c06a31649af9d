#pragma once

#include <fmt/format.h>

#include "graph/ops/activation.hpp"
#include "graph/ops/product.hpp"

// The ops on rows that are sorted by expert, as dispatch.hpp describes them. Only the compiler adds them.
namespace weft {

enum class GroupedForm : uint8_t {
  kForward,  ///< rows [c, in], matrices [e, out, in] -> rows [c, out]
  kInputs,   ///< rows [c, out], matrices -> rows [c, in]
  kWeights,  ///< rows [c, out], rows [c, in] -> fp32 matrices
};

/// (lhs, rhs, bounds) -> scale * each expert's product of its own rows.
struct GroupedProduct final : NamedOp<GroupedProduct> {
  static constexpr std::string_view kName = "grouped_product";
  GroupedForm form;
  int64_t even_rows;  ///< of all experts, by which its time is forecast
  float scale;

  GroupedProduct(GroupedForm own, int64_t rows, float times = 1) : form(own), even_rows(rows), scale(times) {}
  /// For an expert with that many rows.
  [[nodiscard]] MatrixForm matrix_form(const Shape& lhs, const Shape& rhs, int64_t rows) const {
    if (form == GroupedForm::kWeights) return {lhs[1], rhs[1], rows, true, false};
    return {rows, rhs[form == GroupedForm::kForward ? 1 : 2], lhs[1], false, form == GroupedForm::kForward};
  }
  [[nodiscard]] std::string attributes() const override {
    return std::array{"forward", "inputs", "weights"}.at(static_cast<size_t>(form)) +
           (scale != 1 ? fmt::format(" * {}", scale) : "");
  }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    if (form == GroupedForm::kWeights)
      return {{"co", "ci", "pn"}, {"eoi"}, {DType::kF32}, "", {{'e', inputs.at(2).shape.at(1) - 1}}};
    const bool is_forward = form == GroupedForm::kForward;
    return {{is_forward ? "ci" : "co", "eoi", "pn"}, {is_forward ? "co" : "ci"}, {inputs.at(0).dtype}};
  }
  [[nodiscard]] bool multiplies_matrices() const override { return true; }
  [[nodiscard]] double flops(const Types& inputs, const Types& /*outputs*/) const override {
    const MatrixForm all = matrix_form(inputs[0].shape, inputs[1].shape, even_rows);
    return 2 * static_cast<double>(all.m) * static_cast<double>(all.n * all.k);
  }
};

/// (gate, up, the picks' weights, each slot's pick, bounds) -> weight * f(gate) * up. With the weight applied here, its
/// gradient needs no copy of the experts' outputs.
struct WeightedActivation final : NamedOp<WeightedActivation> {
  static constexpr std::string_view kName = "weighted_activation";
  ActivationKind kind;

  explicit WeightedActivation(ActivationKind activation) : kind(activation) {}
  [[nodiscard]] std::string attributes() const override { return to_string(kind); }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"cf", "cf", "bsk", "bsk", "pn"}, {"cf"}, {inputs.at(0).dtype}};
  }
};

/// (the same, incoming) -> (the gradients of gate and up, the activation again, the weights' gradients). The first
/// three may lie over gate, up and incoming. Of the last it writes only those of its own rows.
struct WeightedActivationGrad final : NamedOp<WeightedActivationGrad> {
  static constexpr std::string_view kName = "weighted_activation_grad";
  ActivationKind kind;

  explicit WeightedActivationGrad(ActivationKind activation) : kind(activation) {}
  [[nodiscard]] std::string attributes() const override { return to_string(kind); }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const DType dtype = inputs.at(0).dtype;
    return {{"cf", "cf", "bsk", "bsk", "pn", "cf"}, {"cf", "cf", "cf", "bsk"}, {dtype, dtype, dtype, DType::kF32}};
  }
};

}  // namespace weft
