// The modelled time of a collective.
#pragma once

#include <array>

#include "mesh/collective.hpp"

namespace weft {

/// A group of ranks, as the network sees it.
struct Reach {
  int ranks = 1;
  double alpha = 0;        ///< of the slowest level
  double ring_beta = 0;    ///< where a part passes from rank to rank, and enters a node once
  double direct_beta = 0;  ///< where each rank sends to each
  bool is_over_nccl = false;
  int nodes = 1;
  double inner_alpha = 0;  ///< within a node
  /// The share of a rank's links that its ring takes: of those within the node, and of those out of it.
  std::array<double, 2> loads = {};

  /// For a local input of `bytes`.
  [[nodiscard]] double seconds(CollectiveKind kind, double bytes) const;
  /// What each of two transfers is delayed by, for each second that both are under way.
  [[nodiscard]] double contention_with(const Reach& other) const;
};

/// The alpha of a level over whose ranks a tiny reduce-scatter and all-gather take that long together.
double alpha_from(double seconds, int ranks, bool is_over_nccl);

}  // namespace weft
