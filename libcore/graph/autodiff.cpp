#include "graph/autodiff.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "graph/ops/add.hpp"

namespace weft {

namespace {

/// The terms of one value's gradient. New ones are added up as they come, so that the kernel of each can add it to the
/// last. One that a reader merely passed on, as a residual connection does, is added after them all: they may be
/// partial sums where it is not, and are then reduced once. The same goes for an adapter's term.
class GradientSum {
 public:
  void add(Graph& graph, int unit, ValueId term, bool is_new) {
    ValueId& sum = is_new ? computed_ : passed_;
    unit_ = unit;
    sum = plus(graph, sum, term);
  }

  ValueId total(Graph& graph) const { return plus(graph, passed_, computed_); }

 private:
  ValueId plus(Graph& graph, ValueId a, ValueId b) const {
    if (a == kNone || b == kNone) return a == kNone ? b : a;
    return Builder(graph, unit_, kNone).emit(Add(), {a, b});
  }

  ValueId computed_ = kNone;
  ValueId passed_ = kNone;
  int unit_ = 0;
};

float weight_among_losses(const Graph& graph, ValueId id) {
  const auto total = std::ranges::find(graph.totals, id, &Total::value);
  return total == graph.totals.end() ? 0 : total->loss_weight;
}

}  // namespace

ValueId Gradient::incoming(int output) {
  is_taken_.at(output) = incoming_[output] != kNone;
  return incoming_[output];
}

float Gradient::loss_weight(int output) {
  is_taken_.at(output) = incoming_[output] == kNone;
  return weight_among_losses(graph(), this->output(output));
}

void Gradient::replace_total(int output, ValueId value) {
  for (Total& total : graph().totals) {
    if (total.value == this->output(output)) total.value = value;
  }
  if (graph().result == this->output(output)) graph().result = value;
}

const Values& Gradient::given() const {
  for (int i = 0; i < count_of(incoming_); ++i) {
    if (!is_taken_[i] && (incoming_[i] != kNone || weight_among_losses(graph(), output(i)) != 0))
      fail("{} has no gradient through its output {}", forward_.op->name(), i);
  }
  return given_;
}

Graph differentiate(Graph graph, ValueId result_gradient) {
  std::vector<GradientSum> sums(graph.values.size());
  if (result_gradient != kNone) sums.at(graph.result).add(graph, 0, result_gradient, false);
  for (int index = count_of(graph.nodes) - 1; index >= 0; --index) {
    const Node node = graph.nodes[index];
    Values incoming;
    bool is_needed = false;
    for (const ValueId id : node.outputs) {
      incoming.push_back(sums[id].total(graph));
      is_needed = is_needed || incoming.back() != kNone || weight_among_losses(graph, id) != 0;
    }
    if (!is_needed) continue;

    Gradient gradient(graph, node, incoming);
    node.op->differentiate(gradient);
    const Values& terms = gradient.given();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const ValueId term = terms[i];
      if (term == kNone) continue;
      // A parameter's terms stay apart, since they may belong to different stages.
      if (graph.values[input].source == Source::kParameter) {
        if (!graph.parameters[graph.values[input].index].is_frozen)
          graph.gradients.push_back({graph.values[input].index, term});
      } else {
        sums[input].add(graph, node.unit, term, !node.is_adapter && std::ranges::count(incoming, term) == 0);
      }
    }
  }
  drop_dead_nodes(graph);
  return graph;
}

}  // namespace weft
