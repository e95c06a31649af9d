#pragma once

#include "memory/tradeoffs.hpp"
#include "program/plan.hpp"

namespace weft {

/// The part of one layer that is on one stage. It keeps what it takes from other segments, and may compute any of its
/// own values again in the backward pass.
struct Segment {
  int stage = 0;
  /// From no recomputation to the leanest: the added picoseconds, and the bytes that a rank saves for one microbatch.
  std::vector<Price> prices = {};
  std::vector<std::vector<int>> nodes = {};  ///< that each of those recomputes
};

enum class Recomputable : uint8_t { kAllButProducts, kAll };

/// Each segment's Pareto-optimal choices, for a training graph whose values have their specs.
std::vector<Segment> recompute_choices(const Graph& sharded, const Plan& plan, Recomputable allowed);

/// The stage and the layer of a node's segment.
std::pair<int, int> segment_of(const Graph& graph, const Plan& plan, const Node& node);

/// What one microbatch saves for its backward pass on each pipeline rank, if nothing is recomputed.
std::vector<int64_t> saved_bytes_by_rank(const Graph& sharded, const Plan& plan);

}  // namespace weft
