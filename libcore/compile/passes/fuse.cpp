#include <algorithm>

#include "compile/passes/passes.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/product.hpp"

namespace weft {
namespace {

class Fuser {
 public:
  Fuser(Graph& graph, const Plan& plan)
      : graph_(graph), plan_(plan), producer_(graph.producers()), uses_(graph.use_counts()) {}

  /// Moves the node's work into an earlier one, if it can.
  bool absorb(const Node& node) {
    if (node.op->name() == AddBias::kName) return absorb_bias(node);
    return node.op->name() == Add::kName && (absorb_add(node, 0, 1) || absorb_add(node, 1, 0));
  }

 private:
  /// The node that computes `term` for `reader` alone, provided that `other` exists by then.
  Node* host_of(const Node& reader, ValueId term, ValueId other) {
    const int index = producer_[term];
    if (index == kNone || uses_[term] != 1 || producer_[other] >= index) return nullptr;
    Node& host = graph_.nodes[index];
    return plan_.stage_of(host) == plan_.stage_of(reader) && host.phase == reader.phase ? &host : nullptr;
  }

  void take_output(Node& host, size_t output, const Node& absorbed) {
    producer_[absorbed.outputs[0]] = producer_[host.outputs[output]];
    host.outputs[output] = absorbed.outputs[0];
  }

  bool absorb_bias(const Node& node) {
    Node* host = host_of(node, node.inputs[0], node.inputs[1]);
    const auto* product = host != nullptr ? dynamic_cast<const Product*>(host->op.get()) : nullptr;
    if (product == nullptr || host->inputs.size() != 2 || product->scale() != 1) return false;
    if (product->bias_rank() != graph_.values[node.inputs[1]].type.rank()) return false;
    host->inputs.push_back(node.inputs[1]);
    take_output(*host, 0, node);
    return true;
  }

  bool absorb_add(const Node& node, int term, int other) {
    Node* host = host_of(node, node.inputs[term], node.inputs[other]);
    if (host == nullptr) return false;
    const auto output = static_cast<int>(std::ranges::find(host->outputs, node.inputs[term]) - host->outputs.begin());
    if (!host->op->takes_addend(output) || host->addends[output] != kNone) return false;
    host->addends[output] = node.inputs[other];
    take_output(*host, output, node);
    return true;
  }

  Graph& graph_;
  const Plan& plan_;
  std::vector<int> producer_;
  std::vector<int> uses_;
};

/// An addition that no kernel has absorbed, such as the one after an all-reduce, joins the norm that follows it.
void join_adds_to_norms(Graph& graph, const Plan& plan) {
  for (size_t i = 1; i < graph.nodes.size(); ++i) {
    Node& add = graph.nodes[i - 1];
    Node& node = graph.nodes[i];
    const auto* norm = dynamic_cast<const Norm*>(node.op.get());
    if (norm == nullptr || add.op->name() != Add::kName || add.outputs[0] != node.inputs[0]) continue;
    if (plan.stage_of(add) != plan.stage_of(node) || add.phase != node.phase) continue;
    node.op = std::make_shared<Norm>(norm->kind, norm->epsilon, true);
    node.inputs[0] = add.inputs[0];
    node.inputs.push_back(add.inputs[1]);
    node.outputs.push_back(add.outputs[0]);
    node.addends.push_back(kNone);
    add.op = nullptr;
  }
}

void drop_absorbed(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace

Graph fuse(Graph graph, const Plan& plan) {
  Fuser fuser(graph, plan);
  for (Node& node : graph.nodes) {
    if (fuser.absorb(node)) node.op = nullptr;
  }
  drop_absorbed(graph);
  join_adds_to_norms(graph, plan);
  drop_absorbed(graph);
  return graph;
}

}  // namespace weft
