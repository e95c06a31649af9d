#include <algorithm>
#include <set>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/reshard.hpp"

namespace weft {
namespace {

class ReshardInserter {
 public:
  ReshardInserter(Graph graph, const Plan& plan, const Placement& placement)
      : graph_(std::move(graph)), plan_(plan), placement_(placement), planner_(plan.mesh) {
    for (Value& value : graph_.values) value.spec = given_spec(value, plan);
    for (int term = 0; term < count_of(graph_.gradients); ++term) term_of_[graph_.gradients[term].value] = term;
    choose_gradient_specs();
  }

  Graph run() && {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const Site site{node.unit, node.phase};
      const Values outputs = node.outputs;
      add(std::move(node));
      for (const ValueId id : outputs) {
        if (term_of_.contains(id)) settle(graph_.gradients[term_of_.at(id)], site);
      }
    }
    return std::move(graph_);
  }

 private:
  using Site = std::pair<int, Phase>;

  /// A gradient is split as its parameter is, and stays partial over every other axis that any of its terms is.
  void choose_gradient_specs() {
    gradient_specs_ = plan_.parameter_specs;
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (!term_of_.contains(node.outputs[i])) continue;
        ShardSpec& spec = gradient_specs_[graph_.gradients[term_of_.at(node.outputs[i])].parameter];
        const std::string factors = node.op->signature(graph_.types(node.inputs)).outputs[i];
        for (const int axis : output_spec(factors, placement_.at(node.origin)).partial) {
          if (!spec.uses(axis)) spec.partial.push_back(axis);
        }
        std::ranges::sort(spec.partial);
      }
    }
  }

  void add(Node node) {
    for (ValueId& input : node.inputs) input = latest(input);
    const Signature signature = node.op->signature(graph_.types(node.inputs));
    const FactorAxes axes =
        node.origin == kNone ? inherit_axes(graph_, node, signature, plan_.mesh) : placement_.at(node.origin);
    const Axes passed = node.op->is_linear() ? without(partial_in_sum(node.inputs), axes_of(axes)) : Axes{};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      node.inputs[i] = with_spec(latest(node.inputs[i]), {input_spec(signature.inputs[i], axes).dims, passed},
                                 {node.unit, node.phase});
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ShardSpec spec = output_spec(signature.outputs[i], axes);
      if (std::cmp_equal(i, signature.copy)) spec.partial.clear();
      spec.partial.insert(spec.partial.end(), passed.begin(), passed.end());
      std::ranges::sort(spec.partial);
      graph_.values[node.outputs[i]].spec = spec;
      made_in_[node.outputs[i]] = {node.unit, node.phase};
    }
    graph_.nodes.push_back(std::move(node));
  }

  /// A term that is computed under another spec than its gradient's is resharded, and then added to that.
  void settle(GradientTerm& term, const Site& site) {
    const ShardSpec& spec = gradient_specs_[term.parameter];
    const ValueId moved = with_spec(term.value, spec, site);
    if (moved != term.value) term.value = append(std::make_shared<BiasGrad>(count_of(spec.dims)), moved, spec, site);
  }

  /// Once a partial sum has been reduced, every later reader starts from the reduced value.
  [[nodiscard]] ValueId latest(ValueId id) const {
    while (reduced_.contains(id)) id = reduced_.at(id);
    return id;
  }

  /// A sum of partial sums stays partial over all their axes, since a mask is free and one reduction then serves all.
  [[nodiscard]] Axes partial_in_sum(const Values& inputs) const {
    std::set<int> axes;
    for (const ValueId id : inputs) {
      const Axes& partial = graph_.values[id].spec.partial;
      if (partial.empty()) return {};
      axes.insert(partial.begin(), partial.end());
    }
    return {axes.begin(), axes.end()};
  }

  /// Whether the sequence axes split the first spec's sequence, and nothing of the second.
  [[nodiscard]] bool leaves_sequence(const ShardSpec& from, const ShardSpec& to) const {
    return from.dims.size() > 1 && contains_any(from.dims[1], plan_.sequence_axes) && !to.uses_any(plan_.sequence_axes);
  }

  /// A reduction runs where the value is made, so that no partial sum is saved or sent, and any other reshard where it
  /// is read. A stage's readers share an activation's copy, so it is made before the weights' pass. A parameter is
  /// gathered again for each op and pass, since keeping it whole would undo its sharding. For the same reason each pass
  /// gathers what an earlier one has left split along the sequence.
  ValueId with_spec(ValueId id, const ShardSpec& needed, const Site& reader) {
    const Value value = graph_.values[id];
    if (value.spec == needed) return id;
    const bool reduces = !without(value.spec.partial, needed.partial).empty();
    Site site = reduces ? made_in_.at(id) : reader;
    const bool is_shared = value.source == Source::kNode;
    const bool is_gathered_again = is_shared && !reduces && leaves_sequence(value.spec, needed);
    if (is_shared && !is_gathered_again && site.second == Phase::kWeights && made_in_.at(id).second != Phase::kWeights)
      site.second = Phase::kBackward;
    const Site sharers =
        is_shared ? Site{plan_.stage_of_unit.at(site.first), is_gathered_again ? site.second : Phase::kForward} : site;
    const auto [copy, is_new] = copies_.try_emplace({id, needed, sharers}, id);
    if (!is_new) return copy->second;
    for (const ReshardStep& step : planner_.route(value.type, value.spec, needed).steps) {
      copy->second = append(std::make_shared<Reshard>(step), copy->second, step.to, site);
    }
    if (reduces) reduced_[id] = copy->second;
    return copy->second;
  }

  ValueId append(std::shared_ptr<const Op> op, ValueId input, const ShardSpec& spec, const Site& site) {
    const ValueId output = graph_.add_node({std::move(op), {input}, {}, {}, site.first, site.second}).front();
    graph_.values[output].spec = spec;
    made_in_[output] = site;
    return output;
  }

  Graph graph_;
  const Plan& plan_;
  const Placement& placement_;
  ReshardPlanner planner_;
  std::map<ValueId, int> term_of_;
  std::vector<ShardSpec> gradient_specs_;
  std::map<ValueId, Site> made_in_;
  std::map<ValueId, ValueId> reduced_;
  std::map<std::tuple<ValueId, ShardSpec, Site>, ValueId> copies_;
};

}  // namespace

Graph insert_reshards(Graph graph, const Plan& plan, const Placement& placement) {
  return ReshardInserter(std::move(graph), plan, placement).run();
}

}  // namespace weft
