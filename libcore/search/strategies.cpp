#include "search/strategies.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "graph/autodiff.hpp"
#include "mesh/reshard.hpp"
#include "model/policy.hpp"
#include "simulate/simulator.hpp"

namespace weft {
namespace {

/// How a value lies at one end of an edge, and how its gradient does.
struct Layout {
  ShardSpec value, gradient;
};

/// A variable's layouts of one value, by choice.
struct End {
  int variable = kNone;
  std::vector<Layout> layouts = {};
};

/// A value with several readers is a variable of its own, since they share one reshard and one sum of their gradients.
/// So is every parameter.
class Pricer {
 public:
  Pricer(const Graph& forward, const Plan& plan, const CostModel& costs, const StrategyScales& scales)
      : forward_(forward),
        plan_(plan),
        costs_(costs),
        scales_(scales),
        tensor_axis_(plan.mesh.axis(kTensorAxis)),
        parts_(plan.mesh.size(kTensorAxis)),
        training_(differentiate(forward)),
        planner_(plan.mesh),
        nodes_from_(forward.nodes.size()),
        readers_(forward.values.size()),
        has_gradient_(forward.values.size()),
        is_saved_(forward.values.size()),
        sources_(forward.values.size()) {
    for (const Node& node : training_.nodes) {
      if (node.origin != kNone) nodes_from_[node.origin].push_back(&node);
      for (const ValueId id : node.inputs) {
        if (node.phase != Phase::kForward && id < count_of(is_saved_)) is_saved_[id] = true;
      }
    }
    for (const Node& node : forward.nodes) {
      for (const ValueId id : node.inputs) ++readers_[id];
    }
    found_.problem.limits = scales.room;
    found_.variable_of_parameter.assign(forward.parameters.size(), kNone);
    found_.dimensions.resize(forward.parameters.size());
  }

  Strategies run() && {
    Plan whole = plan_;
    whole.sequence_axes.clear();
    whole.axes_of_unit.clear();
    for (ShardSpec& spec : whole.parameter_specs) spec = ShardSpec::whole(count_of(spec.dims));
    const Placement by_batch = place(forward_, whole);
    for (int index = 0; index < count_of(forward_.nodes); ++index) add_node(index, by_batch[index]);
    return std::move(found_);
  }

 private:
  int variable(const std::string& key, size_t choices) {
    const auto [entry, is_new] = variables_.try_emplace(key, count_of(variables_));
    const std::vector<double> zeros(choices);
    if (is_new) found_.problem.variables.push_back({zeros, std::vector(scales_.room.size(), zeros)});
    return entry->second;
  }

  [[nodiscard]] TensorType local(const TensorType& type, const ShardSpec& spec) const {
    return {type.dtype, local_shape(type.shape, spec, plan_.mesh)};
  }

  [[nodiscard]] double node_seconds(const Node& node, const FactorAxes& axes) const {
    Types inputs = training_.types(node.inputs);
    Types outputs = training_.types(node.outputs);
    const Signature signature = node.op->signature(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = local(inputs[i], input_spec(signature.inputs[i], axes));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = local(outputs[i], input_spec(signature.outputs[i], axes));
    return costs_.op_seconds(*node.op, inputs, outputs, plan_.target);
  }

  double collective_seconds(CollectiveKind kind, const Axes& axes, double bytes) {
    const auto [entry, is_new] = reaches_.try_emplace(axes);
    if (is_new) entry->second = reach_of({axes}, plan_.mesh, 0, costs_);
    return entry->second.seconds(kind, bytes);
  }

  double reshard_seconds(const TensorType& type, const ShardSpec& from, const ShardSpec& to) {
    double seconds = 0;
    for (const ReshardStep& step : planner_.route(type, from, to).steps) {
      const auto before = static_cast<double>(local(type, step.from).bytes());
      const auto after = static_cast<double>(local(type, step.to).bytes());
      if (step.collective) seconds += collective_seconds(*step.collective, step.axes, before);
      // All but an all-reduce also rearrange, unless only the outermost dimension changes.
      const bool is_contiguous = std::equal(step.from.dims.begin() + 1, step.from.dims.end(), step.to.dims.begin() + 1);
      if (!step.collective || !is_contiguous)
        seconds += costs_.memory_seconds(2 * (step.collective ? std::max(before, after) : after));
    }
    return seconds;
  }

  double edge_seconds(ValueId id, const Layout& from, const Layout& to) {
    const Value& value = forward_.values[id];
    const double there = reshard_seconds(value.type, from.value, to.value);
    if (value.source != Source::kParameter)
      return there + (has_gradient_[id] ? reshard_seconds(value.type, to.gradient, from.gradient) : 0);
    // Each pass gathers a parameter anew. Its gradient stays partial until the step's end where it can.
    const double gathers = is_saved_[id] ? 2 * there : there;
    if (!has_gradient_[id]) return gathers;
    const TensorType gradient{DType::kF32, value.type.shape};
    const ShardSpec kept{from.value.dims, without(to.gradient.partial, from.value.splitting_axes())};
    const double once_a_step =
        contains(kept.partial, tensor_axis_)
            ? collective_seconds(CollectiveKind::kAllReduce, {tensor_axis_}, static_cast<double>(gradient.bytes()))
            : 0;
    return gathers + reshard_seconds(gradient, to.gradient, kept) + once_a_step / plan_.schedule.microbatches;
  }

  void add_edge(ValueId id, const End& from, const End& to) {
    std::vector<std::vector<double>>* seconds = nullptr;
    if (from.variable != to.variable) {
      seconds = &found_.problem.pairs[{from.variable, to.variable}];
      seconds->resize(from.layouts.size(), std::vector<double>(to.layouts.size()));
    }
    for (size_t a = 0; a < from.layouts.size(); ++a) {
      for (size_t b = 0; b < to.layouts.size(); ++b) {
        if (seconds == nullptr && a != b) continue;
        (seconds != nullptr ? (*seconds)[a][b] : found_.problem.variables[to.variable].seconds[a]) +=
            edge_seconds(id, from.layouts[a], to.layouts[b]);
      }
    }
  }

  void add_bytes(ValueId id, const End& end, int rank, double scale) {
    for (size_t choice = 0; choice < end.layouts.size(); ++choice) {
      found_.problem.variables[end.variable].bytes[rank][choice] +=
          scale * static_cast<double>(local(forward_.values[id].type, end.layouts[choice].value).bytes());
    }
  }

  /// `whole`, and then `whole` with tp on each dimension that it divides.
  [[nodiscard]] End hub(const TensorType& type, const ShardSpec& whole, std::vector<int>& dimensions) const {
    End end{kNone, {{whole, whole}}};
    dimensions = {kNone};
    for (int dim = 0; dim < type.rank(); ++dim) {
      if (local(type, whole).shape[dim] % parts_ != 0) continue;
      ShardSpec split = whole;
      split.dims[dim].push_back(tensor_axis_);
      end.layouts.push_back({split, split});
      dimensions.push_back(dim);
    }
    return end;
  }

  void add_parameter(ValueId id, int rank) {
    const Value& value = forward_.values[id];
    const Parameter& parameter = forward_.parameters[value.index];
    End& end = sources_[id];
    if (end.variable == kNone) {
      end = hub(value.type, ShardSpec::whole(value.type.rank()), found_.dimensions[value.index]);
      end.variable = found_.variable_of_parameter[value.index] =
          variable("parameter " + any_numbers(parameter.name) + to_string(value.type), end.layouts.size());
      has_gradient_[id] = !parameter.is_frozen;
    }
    if (!holders_.emplace(id, rank).second) return;
    add_bytes(id, end, rank, scales_.state[rank] / static_cast<double>(size_of(value.type.dtype)));
    for (size_t choice = 0; choice < end.layouts.size() && !parameter.is_frozen; ++choice) {
      found_.problem.variables[end.variable].seconds[choice] +=
          static_cast<double>(local(value.type, end.layouts[choice].value).elements()) *
          scales_.step_seconds_per_element / plan_.schedule.microbatches;
    }
  }

  void add_output(ValueId id, End made, const std::string& key, int rank) {
    if (readers_[id] > 1) {
      std::vector<int> dimensions;
      const ShardSpec whole = made.layouts.front().gradient;
      End shared = hub(forward_.values[id].type, whole, dimensions);
      shared.layouts.push_back({whole, {whole.dims, {tensor_axis_}}});
      shared.variable = variable("value of " + key, shared.layouts.size());
      add_edge(id, made, shared);
      made = std::move(shared);
    }
    if (is_saved_[id] && readers_[id] != 1) add_bytes(id, made, rank, scales_.saved[rank]);
    sources_[id] = std::move(made);
  }

  void add_node(int index, const FactorAxes& by_batch) {
    const Node& node = forward_.nodes[index];
    const Types inputs = forward_.types(node.inputs);
    const Signature signature = node.op->signature(inputs);
    std::string& factors = found_.factors.emplace_back(1, '\0');
    std::vector<FactorAxes> choices{by_batch};
    for (const auto& [factor, size] : factor_sizes(*node.op, inputs)) {
      FactorAxes axes = by_batch;
      axes[factor].push_back(tensor_axis_);
      if (signature.whole.find(factor) != std::string::npos || size % plan_.mesh.size(axes[factor]) != 0) continue;
      factors += factor;
      choices.push_back(std::move(axes));
    }
    std::string key = any_numbers(forward_.layer_of(node)) + ":" + std::to_string(forward_.place_in_layer(node)) +
                      std::string(node.op->name()) + factors;
    for (size_t i = 0; i < inputs.size(); ++i) key += signature.inputs[i] + to_string(inputs[i]);
    const int own = found_.variable_of_node.emplace_back(variable(key, choices.size()));
    for (size_t choice = 0; choice < choices.size(); ++choice) {
      for (const Node* derived : nodes_from_[index])
        found_.problem.variables[own].seconds[choice] += node_seconds(*derived, choices[choice]);
    }

    const int rank = plan_.rank_of(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const Source source = forward_.values[id].source;
      if (source == Source::kParameter) add_parameter(id, rank);
      if (sources_[id].variable == kNone) continue;
      End end{own};
      for (const FactorAxes& axes : choices)
        end.layouts.push_back({input_spec(signature.inputs[i], axes), output_spec(signature.inputs[i], axes)});
      add_edge(id, sources_[id], end);
      if (source == Source::kNode && is_saved_[id] && readers_[id] == 1) add_bytes(id, end, rank, scales_.saved[rank]);
      if (has_gradient_[id]) has_gradient_[node.outputs.front()] = true;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      End end{own};
      for (const FactorAxes& axes : choices)
        end.layouts.push_back({output_spec(signature.outputs[i], axes), input_spec(signature.outputs[i], axes)});
      add_output(node.outputs[i], std::move(end), key, rank);
    }
  }

  const Graph& forward_;
  const Plan& plan_;
  const CostModel& costs_;
  const StrategyScales& scales_;
  int tensor_axis_;
  int parts_;
  Graph training_;
  ReshardPlanner planner_;
  std::vector<std::vector<const Node*>> nodes_from_;  ///< each forward node, in the training graph
  std::vector<int> readers_;
  std::vector<bool> has_gradient_, is_saved_;
  std::vector<End> sources_;  ///< that readers take each value from
  std::set<std::pair<ValueId, int>> holders_;
  std::map<std::string, int> variables_;
  std::map<Axes, Reach> reaches_;
  Strategies found_;
};

}  // namespace

std::string any_numbers(const std::string& name) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  std::string pattern;
  for (const std::string& part : split(name, ".")) {
    pattern += (!part.empty() && std::ranges::all_of(part, is_digit) ? "*" : exact_pattern(part)) + ".";
  }
  pattern.pop_back();
  return pattern;
}

Strategies price_strategies(const Graph& forward, const Plan& plan, const CostModel& costs,
                            const StrategyScales& scales) {
  return Pricer(forward, plan, costs, scales).run();
}

}  // namespace weft
