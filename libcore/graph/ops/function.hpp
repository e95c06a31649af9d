#pragma once

#include <array>
#include <cmath>

#include "base/portable.hpp"
#include "graph/autodiff.hpp"

namespace weft {

enum class FunctionKind : uint8_t { kExp, kLog, kSqrt, kReciprocal, kSigmoid };
inline constexpr std::array kFunctionNames{"exp", "log", "sqrt", "reciprocal", "sigmoid"};

WEFT_PORTABLE float function_value(FunctionKind kind, float x) {
  if (kind == FunctionKind::kExp) return expf(x);
  if (kind == FunctionKind::kLog) return logf(x);
  if (kind == FunctionKind::kSqrt) return sqrtf(x);
  return 1 / (kind == FunctionKind::kSigmoid ? 1 + expf(-x) : x);
}

/// Where nothing comes in, as at padding, nothing goes out, even if the slope there is infinite.
WEFT_PORTABLE float function_gradient(FunctionKind kind, float x, float incoming) {
  if (incoming == 0) return 0;
  if (kind == FunctionKind::kLog) return incoming / x;
  const float value = function_value(kind, x);
  if (kind == FunctionKind::kExp) return incoming * value;
  if (kind == FunctionKind::kSqrt) return incoming / (2 * value);
  return incoming * value * (kind == FunctionKind::kSigmoid ? 1 - value : -value);
}

/// x -> f(x), for the functions that are not activations; or (x, incoming) -> x's gradient.
struct Function final : NamedOp<Function> {
  static constexpr std::string_view kName = "function";
  FunctionKind kind;

  explicit Function(FunctionKind function) : kind(function) {}
  [[nodiscard]] std::string attributes() const override { return kFunctionNames.at(static_cast<size_t>(kind)); }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return elementwise_signature(inputs, inputs.size() > 1 ? 2 : 1);
  }
  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.input(0), gradient.incoming()}));
  }
};

}  // namespace weft
