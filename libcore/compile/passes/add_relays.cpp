#include <algorithm>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/relay.hpp"

namespace weft {

Graph add_relays(Graph graph, const Plan& plan) {
  struct Origin {
    int stage = kNone;
    Phase phase = Phase::kForward;
  };
  std::vector<Origin> origins(graph.values.size());
  std::map<std::pair<ValueId, int>, ValueId> copy_on;  // a stage between the value's maker and a reader
  for (Node& node : std::exchange(graph.nodes, {})) {
    const int reader = plan.stage_of(node);
    const auto bring = [&](ValueId& read) {
      const ValueId id = read;
      if (id == kNone || origins[id].stage == kNone || origins[id].stage == reader) return;
      const int step = reader > origins[id].stage ? 1 : -1;
      for (int stage = origins[id].stage + step; stage != reader; stage += step) {
        const auto [copy, is_new] = copy_on.try_emplace({id, stage}, kNone);
        if (is_new) {
          const auto unit =
              static_cast<int>(std::ranges::lower_bound(plan.stage_of_unit, stage) - plan.stage_of_unit.begin());
          copy->second = graph.add_node({std::make_shared<Relay>(), {read}, {}, {}, unit, origins[id].phase}).front();
          graph.values[copy->second].spec = graph.values[id].spec;
        }
        read = copy->second;
      }
    };
    std::ranges::for_each(node.inputs, bring);
    std::ranges::for_each(node.addends, bring);
    for (const ValueId id : node.outputs) origins[id] = {reader, node.phase};
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace weft
