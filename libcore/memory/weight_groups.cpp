#include "memory/weight_groups.hpp"

#include <array>
#include <map>
#include <set>

#include "graph/ops/product.hpp"

namespace weft {
namespace {

/// Those that only products read, and only products add gradients to. No other op takes a weight's rows apart.
std::vector<bool> only_multiplied(const Graph& graph) {
  std::vector<bool> only(graph.parameters.size(), true);
  std::map<ValueId, int> gradient_of;
  for (const GradientTerm& term : graph.gradients) gradient_of[term.value] = term.parameter;
  for (const Node& node : graph.nodes) {
    if (node.op->name() == Product::kName) continue;
    for (const ValueId id : node.inputs) {
      if (graph.values[id].source == Source::kParameter) only[graph.values[id].index] = false;
    }
    for (const ValueId id : node.outputs) {
      if (gradient_of.contains(id)) only[gradient_of.at(id)] = false;
    }
  }
  return only;
}

}  // namespace

std::vector<WeightGroup> find_weight_groups(const Graph& fused, const Plan& plan,
                                            const std::function<int(int)>& kind_of) {
  const std::vector<bool> is_only_multiplied = only_multiplied(fused);
  const auto kind_of_value = [&](ValueId id) {
    return fused.values[id].source == Source::kParameter ? kind_of(fused.values[id].index) : kNone;
  };
  // By the input, the stage, the weights' rows, and the kinds of weight and bias.
  std::map<std::array<int, 5>, std::array<WeightGroup, 2>> sharers;
  std::set<int> grouped;  // DPO reads the base twice
  for (const Node& node : fused.nodes) {
    if (node.phase != Phase::kForward || node.op->name() != Product::kName || node.addends[0] != kNone) continue;
    const bool has_bias = node.inputs.size() > 2;
    const int weight_kind = kind_of_value(node.inputs[1]);
    const int bias_kind = has_bias ? kind_of_value(node.inputs[2]) : kNone;
    if (weight_kind == kNone || (has_bias && bias_kind == kNone)) continue;
    const auto& product = static_cast<const Product&>(*node.op);
    const Value& weight = fused.values[node.inputs[1]];
    const MatrixForm form = product.matrix_form(fused.values[node.inputs[0]].type.shape, weight.type.shape);
    const int row_dims = form.rhs_transposed ? 0 : weight.type.rank() - product.bias_rank();
    if (product.is_wide()) continue;
    if (row_dims > 0 &&
        (!is_only_multiplied[weight.index] || fused.parameters[weight.index].storage.row_dims != row_dims))
      continue;
    if (!grouped.insert(weight.index).second) continue;
    auto& [weights, biases] = sharers[{node.inputs[0], plan.stage_of(node), row_dims, weight_kind, bias_kind}];
    weights.row_dims = row_dims;
    weights.parameters.push_back(weight.index);
    if (has_bias) biases.parameters.push_back(fused.values[node.inputs[2]].index);
  }
  std::vector<WeightGroup> groups;
  for (auto& [key, pair] : sharers) {
    for (WeightGroup& group : pair) {
      if (group.parameters.size() > 1) groups.push_back(std::move(group));
    }
  }
  return groups;
}

}  // namespace weft
