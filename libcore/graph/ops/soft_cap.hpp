#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

/// x -> cap * tanh(x / cap); or (that, incoming) -> x's gradient. The output may lie over the last input.
struct SoftCap final : NamedOp<SoftCap> {
  static constexpr std::string_view kName = "soft_cap";
  float cap;

  explicit SoftCap(float limit) : cap(limit) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("{}", cap); }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return elementwise_signature(inputs, inputs.size() > 1 ? 2 : 1);
  }
  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.output(0), gradient.incoming()}));
  }
};

}  // namespace weft
