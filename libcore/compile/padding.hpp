#pragma once

#include "program/plan.hpp"
#include "program/program.hpp"

// What lets a CPU leave out a step's padding.

namespace weft {

/// Whether each op of a forward graph is known to take [batch, seq, ...] apart by token, but for attention and the
/// loss.
bool has_separable_tokens(const Graph& forward);

/// For a graph that has its reshards. add_moves may yet forbid skipping.
PaddingRules padding_rules(const Graph& graph, const Plan& plan);

/// For a graph whose rules let it trim. `is_of_source` has its values_of_source.
TokenFactors token_factors(const Graph& graph, const Node& node, const std::vector<bool>& is_of_source);

}  // namespace weft
