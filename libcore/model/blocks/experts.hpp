#pragma once

#include "graph/ops/router.hpp"
#include "model/layer_builder.hpp"

namespace weft {

/// A router, the gated MLPs that it picks among, and perhaps one that every token goes through.
struct ExpertsBlock {
  std::string name = {};  ///< of the module that holds them all
  /// Of each expert's gate, up and down projections.
  std::array<std::string, 3> projections = {"gate_proj", "up_proj", "down_proj"};
  int64_t experts = 0, inner = 0;
  RouterOptions router = {};
  ActivationKind activation = ActivationKind::kSilu;
  float deviation = 0;
  std::string shared_name = {};  ///< within the module
  int64_t shared_inner = 0;      ///< 0 for no shared expert
  bool gates_shared = false;     ///< by the sigmoid of a linear layer with one output

  /// `x` is [batch, seq, hidden], and so is the result.
  ValueId build(LayerBuilder& b, ValueId x) const;
};

/// Why the router's groups do not suit its experts, for the key that has their number; empty if they do.
std::string fault_of_groups(const RouterOptions& router, int64_t experts);

}  // namespace weft
