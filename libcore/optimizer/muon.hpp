// Muon (Jordan et al. 2024): Nesterov momentum, orthogonalised by a Newton-Schulz iteration. The result is scaled to
// the size of AdamW's updates (Liu et al. 2025), so that both take the same learning rate and weight decay.
#pragma once

#include <cmath>

#include "graph/ops/product.hpp"
#include "graph/ops/sum_squares.hpp"
#include "optimizer/adamw.hpp"

namespace weft {

/// (momenta, gradients, the model's sum of squared gradients) -> the first two, in place. It clips the gradient, moves
/// the momentum towards it, and then moves the gradient towards the new momentum.
struct MuonMomentum final : NamedOp<MuonMomentum> {
  static constexpr std::string_view kName = "muon_momentum";
  float momentum, clip;

  explicit MuonMomentum(const OptimizerOptions& options)
      : momentum(static_cast<float>(options.momentum)), clip(static_cast<float>(options.clip)) {}

  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"n", "n", ""}, {"n", "n"}, {DType::kF32, DType::kF32}};
  }
};

/// (x, the sum of its squares) -> x over its norm, in `precision`.
struct MuonNormalize final : NamedOp<MuonNormalize> {
  static constexpr std::string_view kName = "muon_normalize";
  static constexpr double kLeastNorm = 1e-7;
  DType precision;

  explicit MuonNormalize(DType dtype) : precision(dtype) {}

  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override { return {{"n", ""}, {"n"}, {precision}}; }
};

/// (a square matrix G, its square) -> a I + b G + c G G.
struct MuonPolynomial final : NamedOp<MuonPolynomial> {
  static constexpr std::string_view kName = "muon_polynomial";
  float a, b, c;

  /// The coefficients push singular values towards 1 as fast as they can, and leave them between about 0.7 and 1.2.
  explicit MuonPolynomial(double scale)
      : a(static_cast<float>(3.4445 * scale)),
        b(static_cast<float>(-4.7750 * scale)),
        c(static_cast<float>(2.0315 * scale)) {}

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"ij", "ij"}, {"ij"}, {inputs.at(0).dtype}};
  }
};

/// (masters, directions, the model's sum of squared gradients) -> the masters, decayed and moved against the directions
/// in place[, and rounded to bf16].
struct MuonStep final : NamedOp<MuonStep> {
  static constexpr std::string_view kName = "muon_step";
  float weight_decay;
  bool rounds;

  MuonStep(double decay, bool with_bf16_copy) : weight_decay(static_cast<float>(decay)), rounds(with_bf16_copy) {}

  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"n", "n", ""}, std::vector<std::string>(rounds ? 2 : 1, "n"), {DType::kF32, DType::kBF16}};
  }
};

class MuonRule final : public MatrixRule {
 public:
  explicit MuonRule(const OptimizerOptions& options) : options_(options) {}

  [[nodiscard]] std::vector<std::string> slots() const override { return {"momentum_buffer"}; }

  [[nodiscard]] Compute prepare(const UpdateOperands& operands) const override {
    const Operand& momenta = operands.slots[0];
    return {std::make_shared<MuonMomentum>(options_),
            {momenta, operands.gradient, operands.squared_gradients},
            {momenta, operands.gradient}};
  }

  /// Each round is X = p(X X') X. A tall matrix takes X p(X' X), which is the same with smaller products.
  [[nodiscard]] InstructionList transform(const Operand& matrix, DType precision,
                                          PipelineRank& pp_rank) const override {
    constexpr int kRounds = 5;
    const Shape& shape = matrix.type.shape;
    const bool is_tall = shape[0] > shape[1];
    const int64_t side = std::min(shape[0], shape[1]);
    const double final_scale = 0.2 * std::sqrt(static_cast<double>(std::max(shape[0], shape[1])));
    const auto flat = [](const Operand& operand) { return operand.view(0, {operand.type.elements()}); };
    const auto scratch = [&](const char* name, const TensorType& type) {
      return pp_rank.add_buffer(name, Pool::kScratch, type);
    };
    const auto times = std::make_shared<Product>("ik", "kj", "ij");
    const auto gram_of =
        is_tall ? std::make_shared<Product>("ki", "kj", "ij") : std::make_shared<Product>("ik", "jk", "ij");

    const Operand squares = scratch("squares", {DType::kF64, {}});
    Operand x = scratch("orthogonal", {precision, shape});
    InstructionList list{Compute{std::make_shared<SumSquares>(1), {flat(matrix)}, {squares}},
                         Compute{std::make_shared<MuonNormalize>(precision), {flat(matrix), squares}, {flat(x)}}};
    for (int round = 1; round <= kRounds; ++round) {
      const Operand gram = scratch("gram", {precision, {side, side}});
      const Operand factor = scratch("factor", gram.type);
      const Operand next = round < kRounds ? scratch("orthogonal", x.type) : matrix;
      list.insert(
          list.end(),
          {Compute{gram_of, {x, x}, {gram}}, Compute{times, {gram, gram}, {factor}},
           Compute{std::make_shared<MuonPolynomial>(round < kRounds ? 1 : final_scale), {gram, factor}, {factor}},
           Compute{times, {is_tall ? x : factor, is_tall ? factor : x}, {next}}});
      x = next;
    }
    return list;
  }

  [[nodiscard]] Compute step(const UpdateOperands& operands) const override {
    Compute step{std::make_shared<MuonStep>(options_.weight_decay, operands.rounded.present()),
                 {operands.master, operands.gradient, operands.squared_gradients},
                 {operands.master}};
    if (operands.rounded.present()) step.outputs.push_back(operands.rounded);
    return step;
  }

 private:
  OptimizerOptions options_;
};

inline Optimizer make_muon(const OptimizerOptions& options) {
  return {std::make_shared<MuonRule>(options), std::make_shared<AdamWRule>(options)};
}

}  // namespace weft
