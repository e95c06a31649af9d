#pragma once

#include <functional>

#include "program/plan.hpp"

namespace weft {

/// The weights of the linear layers that read one input, such as Q, K and V, and likewise their biases.
/// `kind_of` a parameter is equal for those that can share a chunk, and kNone for one that must stay alone.
std::vector<WeightGroup> find_weight_groups(const Graph& fused, const Plan& plan,
                                            const std::function<int(int)>& kind_of);

}  // namespace weft
