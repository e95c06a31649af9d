// The ways to shard each op and parameter of a graph over tp, priced as an integer program.
#pragma once

#include "compile/passes/passes.hpp"
#include "search/choices.hpp"
#include "target/cost_model.hpp"

namespace weft {

/// What a rank's memory and time depend on, besides the strategies.
struct StrategyScales {
  /// By pipeline rank: the bytes that it holds for each element of a parameter, and for each byte that a microbatch
  /// saves; and the most that those two may come to.
  std::vector<double> state, saved, room;
  double step_seconds_per_element = 0;  ///< of the update, and of summing the gradient over dp
};

struct Strategies {
  ChoiceProblem problem;
  std::vector<int> variable_of_node, variable_of_parameter;
  /// For each node's choices, the factor that tp splits; 0 for none. A parameter's are none, and then its dimensions.
  std::vector<std::string> factors;
  std::vector<std::vector<int>> dimensions;
};

/// The plan gives the mesh, the stages and the schedule. Ops and parameters whose names differ only in their numbers,
/// and whose shapes are equal, share a variable.
Strategies price_strategies(const Graph& forward, const Plan& plan, const CostModel& costs,
                            const StrategyScales& scales);

/// The name with * for each number between its dots, as a pattern.
std::string any_numbers(const std::string& name);

}  // namespace weft
