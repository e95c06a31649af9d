#include "memory/recompute.hpp"

#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/reshard.hpp"

namespace weft {
namespace {

class Cloner {
 public:
  Cloner(Graph& graph, const Plan& plan)
      : graph_(graph), plan_(plan), producer_(graph.producers()), nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (const Node& node : nodes_) {
      Node own = node.phase == Phase::kForward ? node : with_clones(node);
      if (own.phase != Phase::kBackward || !repeats_a_clone(own)) graph_.nodes.push_back(std::move(own));
    }
  }

 private:
  Node with_clones(Node node) {
    for (ValueId& id : node.inputs) {
      const int maker = producer_[id];
      if (same_as_.contains(id)) id = same_as_.at(id);
      if (maker == kNone || !plan_.recomputed[maker] ||
          segment_of(graph_, plan_, nodes_[maker]) != segment_of(graph_, plan_, node))
        continue;
      if (!clone_of_.contains(id)) clone(nodes_[maker]);
      id = clone_of_.at(id);
    }
    return node;
  }

  /// A gather for the backward pass need not run if the forward pass's has been cloned.
  bool repeats_a_clone(const Node& node) {
    const auto twin = resharded_.find({node.inputs[0], graph_.values[node.outputs[0]].spec});
    if (node.op->name() != Reshard::kName || twin == resharded_.end()) return false;
    same_as_[node.outputs[0]] = twin->second;
    return true;
  }

  void clone(const Node& original) {
    Node node = with_clones(original);
    node.phase = Phase::kBackward;
    const ValueId input = node.inputs[0];
    const Values outputs = graph_.add_node(std::move(node));
    for (size_t i = 0; i < outputs.size(); ++i) {
      graph_.values[outputs[i]].spec = graph_.values[original.outputs[i]].spec;
      clone_of_[original.outputs[i]] = outputs[i];
    }
    if (original.op->name() == Reshard::kName) resharded_[{input, graph_.values[outputs[0]].spec}] = outputs[0];
  }

  Graph& graph_;
  const Plan& plan_;
  std::vector<int> producer_;
  std::vector<Node> nodes_;
  std::map<ValueId, ValueId> clone_of_, same_as_;
  std::map<std::pair<ValueId, ShardSpec>, ValueId> resharded_;  ///< by clones
};

}  // namespace

Graph recompute(Graph sharded, const Plan& plan) {
  if (plan.recomputed.empty()) return sharded;
  Cloner(sharded, plan).run();
  drop_dead_nodes(sharded);
  return sharded;
}

}  // namespace weft
