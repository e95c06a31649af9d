#pragma once

#include "graph/graph.hpp"
#include "target/target.hpp"

namespace weft {

/// What partitions weigh, for each unit of a graph. Times are in proportion, and not in seconds.
struct UnitCosts {
  std::vector<int64_t> parameters;  ///< without padding, counted where each is first used
  std::vector<int64_t> time;        ///< forward and backward
  std::vector<int64_t> crossing;    ///< of sending on all that a cut before the unit crosses, and its gradient back
};

/// An op takes its products' FLOPs at a typical rate, plus its bytes at a typical bandwidth.
double op_seconds(const Op& op, const Types& inputs, const Types& outputs, const Target& target);

/// `sharers` ranks of a replica divide an op's time, but each sends the whole of a message.
UnitCosts unit_costs(const Graph& forward, const Target& target, int sharers);

}  // namespace weft
