#pragma once

#include <fmt/format.h>

#include "graph/autodiff.hpp"

namespace weft {

/// (x [batch, seq, width], rows) -> x with elements zeroed at random and the others scaled up.
/// Element (b, s, w) uses draw32(fold(dropout_key(seed, step, site, rows[b]), s), w), in global coordinates.
/// The gradient draws the same mask again, so none is stored.
struct Dropout final : NamedOp<Dropout> {
  static constexpr std::string_view kName = "dropout";
  float probability;
  uint64_t site;

  Dropout(double drop_probability, uint64_t site_key)
      : probability(static_cast<float>(drop_probability)), site(site_key) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("p {}", probability); }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"bsw", "b"}, {"bsw"}, {inputs.at(0).dtype}};
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.incoming(), gradient.input(1)}));
  }
};

}  // namespace weft
