#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "compile/passes/passes.hpp"

namespace weft {

namespace {

/// The sequence is the second dimension of every activation and batch input.
void split_sequence(const Graph& graph, const Node& node, const Signature& signature, const Plan& plan,
                    FactorAxes& axes) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph.values[node.inputs[i]];
    if (value.source == Source::kParameter || value.source == Source::kConstant || value.type.rank() < 2) continue;
    const char factor = signature.inputs[i][1];
    Axes free = plan.sequence_axes;
    for (const int taken : axes_of(axes))
      free = without(free, plan.mesh.axes_named(plan.mesh.axes()[taken].whole_name()));
    if (free.empty() ||
        value.type.shape[1] % (int64_t{plan.mesh.size(free)} * plan.mesh.size(input_spec({factor}, axes).dims[0])) !=
            0 ||
        signature.whole.find(factor) != std::string::npos)
      return;
    axes[factor].insert(axes[factor].end(), free.begin(), free.end());
    return;
  }
}

FactorAxes beside_data(FactorAxes axes, const FactorAxes& inherited, const Mesh& mesh) {
  for (const auto& [factor, split] : inherited) {
    const Axes of_data = without(split, without(split, mesh.zero_axes()));
    if (!of_data.empty()) axes[factor].insert(axes[factor].begin(), of_data.begin(), of_data.end());
  }
  return axes;
}

}  // namespace

ShardSpec given_spec(const Value& value, const Plan& plan) {
  if (value.source == Source::kParameter) return plan.parameter_specs.at(value.index);
  ShardSpec spec = ShardSpec::whole(value.type.rank());
  if (value.source != Source::kBatch) return spec;
  if (plan.mesh.replicas() > 1) spec.dims[0] = plan.mesh.batch_axes();
  if (value.type.rank() > 1) spec.dims[1] = plan.mesh.context_axes();
  return spec;
}

FactorAxes inherit_axes(const Graph& graph, const Node& node, const Signature& signature, const Mesh& mesh) {
  const auto is_parameter = [&](size_t i) { return graph.values[node.inputs[i]].source == Source::kParameter; };
  std::vector<size_t> order(node.inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, is_parameter);

  FactorAxes axes;
  for (const size_t i : order) {
    const ShardSpec& spec = graph.values[node.inputs[i]].spec;
    for (size_t dim = 0; dim < spec.dims.size(); ++dim) {
      const char factor = signature.inputs[i][dim];
      if (axes.contains(factor) || signature.whole.find(factor) != std::string::npos) continue;
      for (const int axis : spec.dims[dim]) {
        if (contains(axes_of(axes), axis) || (is_parameter(i) && mesh.axes()[axis].splits_batch)) break;
        axes[factor].push_back(axis);
      }
    }
  }
  if (signature.context != 0 && mesh.context_ranks() > 1) axes[signature.context] = mesh.context_axes();
  if (signature.experts != 0 && !mesh.expert_axes().empty()) axes[signature.experts] = mesh.expert_axes();
  return axes;
}

Axes axes_of(const FactorAxes& factors) {
  Axes axes;
  for (const auto& [factor, split] : factors) axes.insert(axes.end(), split.begin(), split.end());
  return axes;
}

ShardSpec input_spec(const std::string& factors, const FactorAxes& axes) {
  return {transformed(factors, [&](char factor) { return axes.contains(factor) ? axes.at(factor) : Axes{}; }), {}};
}

ShardSpec output_spec(const std::string& factors, const FactorAxes& axes) {
  ShardSpec spec = input_spec(factors, axes);
  for (const auto& [factor, split] : axes) {
    for (const int axis : split) {
      if (!spec.uses(axis)) spec.partial.push_back(axis);
    }
  }
  std::ranges::sort(spec.partial);
  return spec;
}

Placement place(const Graph& forward, const Plan& plan) {
  Graph graph = forward;
  for (Value& value : graph.values) value.spec = given_spec(value, plan);
  Placement placement;
  for (const Node& node : graph.nodes) {
    const Signature signature = node.op->signature(graph.types(node.inputs));
    placement.push_back(inherit_axes(graph, node, signature, plan.mesh));
    if (const auto named = plan.axes_of_unit.find(node.unit); named != plan.axes_of_unit.end()) {
      placement.back() = beside_data(named->second, placement.back(), plan.mesh);
    } else {
      split_sequence(graph, node, signature, plan, placement.back());
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      graph.values[node.outputs[i]].spec = output_spec(signature.outputs[i], placement.back());
    }
  }
  return placement;
}

std::string to_string(const Placement& placement, const Graph& forward, const Mesh& mesh) {
  std::string text = "factors:\n";
  for (size_t i = 0; i < placement.size(); ++i) {
    const Node& node = forward.nodes[i];
    const Signature signature = node.op->signature(forward.types(node.inputs));
    text += fmt::format("  %{} {} {} {}->{}:", node.outputs.front(), forward.name_of(node), node.op->name(),
                        join(signature.inputs, ","), join(signature.outputs, ","));
    for (const auto& [factor, axes] : placement[i]) text += fmt::format(" {}={}", factor, mesh.names(axes));
    text += "\n";
  }
  return text;
}

}  // namespace weft
