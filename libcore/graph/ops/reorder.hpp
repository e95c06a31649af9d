#pragma once

#include "base/zigzag.hpp"
#include "graph/op.hpp"

namespace weft {

/// x [batch, seq, ...] -> x with each row's tokens moved from their places to their positions, or back. Only the
/// compiler uses it. With the order of one rank it copies, to or from columns of a wider tensor.
struct Reorder final : NamedOp<Reorder> {
  static constexpr std::string_view kName = "reorder";
  Zigzag order;
  bool to_places;

  explicit Reorder(Zigzag own = {}, bool back = false) : order(own), to_places(back) {}
  [[nodiscard]] std::string attributes() const override {
    return order.ranks == 1 ? "" : (to_places ? "to places" : "to positions");
  }
  [[nodiscard]] bool takes_pitch(const Types& inputs, int /*operand*/, int64_t width) const override {
    return width == token_width(inputs[0]);
  }
  [[nodiscard]] Signature signature(const Types& inputs) const override { return elementwise_signature(inputs); }
};

}  // namespace weft
