#pragma once

#include "graph/op.hpp"

namespace weft {

/// x -> x, copied from the message that brings it to a stage into the one that takes it on. Only the compiler adds it,
/// and lowers it to a Rearrange.
struct Relay final : NamedOp<Relay> {
  static constexpr std::string_view kName = "relay";

  [[nodiscard]] Signature signature(const Types& inputs) const override { return elementwise_signature(inputs); }
};

}  // namespace weft
