#pragma once

#include "graph/op.hpp"
#include "mesh/reshard.hpp"

namespace weft {

/// x -> x under another sharding spec, by one step of the reshard planner's. Only the compiler adds it.
struct Reshard final : NamedOp<Reshard> {
  static constexpr std::string_view kName = "reshard";
  ReshardStep step;

  explicit Reshard(ReshardStep planned) : step(std::move(planned)) {}
  [[nodiscard]] std::string attributes() const override { return std::string(step.name()); }
  [[nodiscard]] Signature signature(const Types& inputs) const override { return elementwise_signature(inputs); }
};

}  // namespace weft
