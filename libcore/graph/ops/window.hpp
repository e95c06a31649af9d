#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

/// x -> `size` elements of one dimension, from `first` on, with zeros for those outside x. So it slices, pads and
/// shifts.
struct Window final : NamedOp<Window> {
  static constexpr std::string_view kName = "window";
  int dim;
  int64_t first, size;

  Window(int dimension, int64_t start, int64_t count) : dim(dimension), first(start), size(count) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("dimension {} from {}", dim, first); }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    std::string factors = any_factors(inputs.at(0).rank());
    return {{std::string(factors.replace(dim, 1, "y"))},
            {factors.replace(dim, 1, "z")},
            {inputs[0].dtype},
            "yz",
            {{'z', size}}};
  }
  void differentiate(Gradient& gradient) const override {
    gradient.give(
        0, gradient.emit(Window(dim, -first, gradient.type(gradient.input(0)).shape[dim]), {gradient.incoming()}));
  }
};

}  // namespace weft
