#pragma once

#include "launch/hardware.hpp"
#include "target/cluster.hpp"

namespace weft {

/// Measures the first node's devices, the links within each node, and those between nodes. All ranks call it together;
/// the root's result is the profile.
Cluster probe_cluster(const World& world, const Hardware& hardware, const std::vector<DType>& precisions, int steps);

}  // namespace weft
