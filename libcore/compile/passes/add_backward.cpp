#include <algorithm>

#include "compile/passes/passes.hpp"
#include "graph/autodiff.hpp"

namespace weft {

Graph add_backward(Graph graph, const Plan& plan) {
  graph = differentiate(std::move(graph));
  if (!plan.schedule.has(ActionKind::kWeights)) return graph;
  std::vector<int> other_uses = graph.use_counts();
  for (const GradientTerm& term : graph.gradients) --other_uses[term.value];
  for (Node& node : graph.nodes) {
    if (std::ranges::all_of(node.outputs, [&](ValueId id) { return other_uses[id] == 0; }))
      node.phase = Phase::kWeights;
  }
  return graph;
}

}  // namespace weft
