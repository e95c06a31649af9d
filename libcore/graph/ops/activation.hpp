#pragma once

#include <array>

#include "graph/autodiff.hpp"

namespace weft {

enum class ActivationKind : uint8_t { kGeluTanh, kGeluErf, kRelu, kSilu, kTanh };

inline std::string to_string(ActivationKind kind) {
  constexpr std::array kNames{"gelu_tanh", "gelu_erf", "relu", "silu", "tanh"};
  return kNames.at(static_cast<size_t>(kind));
}

/// (x[, up], incoming) -> (x's gradient[, up's gradient]).
struct ActivationGrad final : NamedOp<ActivationGrad> {
  static constexpr std::string_view kName = "activation_grad";
  ActivationKind kind;

  explicit ActivationGrad(ActivationKind activation) : kind(activation) {}
  [[nodiscard]] std::string attributes() const override { return to_string(kind); }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int /*operand*/, int64_t width) const override {
    return width == token_width(inputs[0]);
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const size_t terms = inputs.size() > 2 ? 2 : 1;
    return elementwise_signature(inputs, terms + 1, terms);
  }
};

/// x -> f(x), or, gated, (x, up) -> f(x) * up.
struct Activation final : NamedOp<Activation> {
  static constexpr std::string_view kName = "activation";
  ActivationKind kind;

  explicit Activation(ActivationKind activation) : kind(activation) {}
  [[nodiscard]] std::string attributes() const override { return to_string(kind); }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int /*operand*/, int64_t width) const override {
    return width == token_width(inputs[0]);
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return elementwise_signature(inputs, inputs.size() > 1 ? 2 : 1);
  }

  void differentiate(Gradient& gradient) const override {
    Values inputs = gradient.inputs();
    inputs.push_back(gradient.incoming());
    gradient.give_in_order(gradient.emit_all(ActivationGrad(kind), inputs));
  }
};

}  // namespace weft
