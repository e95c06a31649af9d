#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (a, b) -> a + b, for equal shapes.
struct Add final : NamedOp<Add> {
  static constexpr std::string_view kName = "add";

  [[nodiscard]] bool is_linear() const override { return true; }

  [[nodiscard]] Signature signature(const Types& inputs) const override { return elementwise_signature(inputs, 2); }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.incoming());
    gradient.give(1, gradient.incoming());
  }
};

}  // namespace weft
