#pragma once

#include <fmt/format.h>

#include "base/random.hpp"
#include "base/zigzag.hpp"
#include "graph/autodiff.hpp"

namespace weft {

/// (x [batch, seq, ..., width], rows) -> x with elements zeroed at random and the others scaled up.
/// Element (b, s, w) uses draw32(fold(dropout_key(seed, step, site, rows[b]), s), w), in global coordinates.
/// Up to two further dimensions, such as those of heads, are folded into that key after s.
/// The gradient draws the same mask again, so none is stored.
struct Dropout final : NamedOp<Dropout> {
  static constexpr std::string_view kName = "dropout";
  float probability;
  uint64_t site;
  Zigzag order = {};  ///< which gives s from a token's place

  Dropout(double drop_probability, uint64_t site_key)
      : probability(static_cast<float>(drop_probability)), site(site_key) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("p {}", probability); }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string factors = "bs" + std::string("kg").substr(0, std::max(0, inputs.at(0).rank() - 3)) + "w";
    return {{factors, "b"}, {factors}, {inputs[0].dtype}};
  }

  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(*this, {gradient.incoming(), gradient.input(1)}));
  }
};

/// A shard of a Dropout's input, as lines along its last dimension.
struct DropoutLines {
  DropoutLines(const Shape& shape, const Shape& origin, const Zigzag& token_order)
      : order(token_order), depth(count_of(shape) - 2), width(shape.back()), first_column(origin.back()) {
    for (int dim = 0; dim < depth; ++dim) {
      in_row *= sizes[dim] = shape[dim + 1];
      firsts[dim] = origin[dim + 1];
    }
    count = shape[0] * in_row;
  }

  Zigzag order;
  int depth;
  int64_t width, first_column, in_row = 1, count;
  int64_t sizes[3] = {}, firsts[3] = {};
};

WEFT_PORTABLE uint64_t line_key(const DropoutLines& lines, uint64_t row_key, int64_t line) {
  int64_t inner = lines.in_row;
  for (int dim = 0; dim < 3 && dim < lines.depth; ++dim) {
    inner /= lines.sizes[dim];
    const int64_t at = lines.firsts[dim] + line / inner % lines.sizes[dim];
    row_key = fold(row_key, dim == 0 ? position_at(lines.order, at) : at);
  }
  return row_key;
}

}  // namespace weft
