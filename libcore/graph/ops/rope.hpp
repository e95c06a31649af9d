#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

/// (x [batch, seq, ..., head_dim], table, positions) -> x with each pair (i, i + head_dim / 2) rotated, as Hugging Face
/// pairs them. Row p of the fp32 table holds position p's cosines and then its sines.
/// Fusion adds the keys to the queries, as a fourth input and a second output.
struct Rope final : NamedOp<Rope> {
  static constexpr std::string_view kName = "rope";
  bool inverse;

  /// The place among the inputs of what becomes this output.
  static constexpr int input_of(int output) { return 3 * output; }

  explicit Rope(bool rotate_back = false) : inverse(rotate_back) {}
  [[nodiscard]] std::string attributes() const override { return inverse ? "inverse" : ""; }
  [[nodiscard]] int overwrites(int output) const override { return input_of(output); }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    const int input = operand < count_of(inputs) ? operand : input_of(operand - count_of(inputs));
    return width == token_width(inputs[input]) && (input == input_of(0) || input == input_of(1));
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string first = any_factors(inputs.at(0).rank() - 1) + "z";
    Signature signature{{first, "yz", "ab"}, {first}, {inputs[0].dtype}, "yz"};
    if (inputs.size() < 4) return signature;
    const std::string second = "ab" + std::string("ijklmn").substr(0, inputs[3].rank() - 3) + "z";
    return {{first, "yz", "ab", second}, {first, second}, {inputs[0].dtype, inputs[0].dtype}, "yz"};
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(Rope(!inverse), {gradient.incoming(), gradient.input(1), gradient.input(2)}));
  }
};

/// The widest head that the next two take.
inline constexpr int64_t kWidestNormedHead = 256;

/// (q, table, positions, k, q's weight, k's weight) -> (q, k, q's statistics, k's statistics): an RMS Norm of each
/// head and then a Rope. Only fusion makes it.
struct NormedRope final : NamedOp<NormedRope> {
  static constexpr std::string_view kName = "normed_rope";
  float epsilon;

  explicit NormedRope(float eps) : epsilon(eps) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("eps {}", epsilon); }
  [[nodiscard]] int overwrites(int output) const override { return output < 2 ? Rope::input_of(output) : -1; }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return ((operand == 0 || operand == 6) && width == token_width(inputs[0])) ||
           ((operand == 3 || operand == 7) && width == token_width(inputs[3]));
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature = Rope().signature(inputs);
    for (const size_t side : {0, 1}) {
      signature.inputs.emplace_back("z");
      signature.outputs.push_back(signature.outputs.at(side));
      signature.outputs.back().back() = 'x';
      signature.dtypes.push_back(DType::kF32);
    }
    signature.sizes = {{'x', 2}};
    return signature;
  }
};

/// (q's incoming, table, positions, k's incoming, the two weights, q and k as they were, their statistics) -> the
/// gradients of q and k, and of the weights in fp32.
struct NormedRopeGrad final : NamedOp<NormedRopeGrad> {
  static constexpr std::string_view kName = "normed_rope_grad";

  [[nodiscard]] bool takes_addend(int output) const override { return output >= 2; }
  [[nodiscard]] int overwrites(int output) const override { return output < 2 ? Rope::input_of(output) : -1; }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return ((operand == 0 || operand == 6 || operand == 10) && width == token_width(inputs[0])) ||
           ((operand == 3 || operand == 7 || operand == 11) && width == token_width(inputs[3]));
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature = NormedRope(0).signature(inputs);
    signature.inputs.insert(signature.inputs.end(), signature.outputs.begin(), signature.outputs.end());
    signature.outputs[2] = signature.outputs[3] = "z";
    return signature;
  }
};

}  // namespace weft
