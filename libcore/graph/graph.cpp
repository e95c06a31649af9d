#include "graph/graph.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

std::string value_name(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  switch (value.source) {
    case Source::kBatch: return std::string(graph.inputs[value.index].first.name);
    case Source::kParameter: return graph.parameters[value.index].name;
    case Source::kConstant: return graph.constants[value.index].name;
    default: return fmt::format("%{}", id);
  }
}

std::string declaration(const Graph& graph, ValueId id, const Mesh* mesh) {
  const Value& value = graph.values[id];
  const std::string spec = mesh != nullptr ? "{" + to_string(value.spec, *mesh) + "}" : "";
  return fmt::format("{}: {}{}", value_name(graph, id), to_string(value.type), spec);
}

std::string node_line(const Graph& graph, const Node& node, const Mesh* mesh) {
  const auto inputs = transformed(node.inputs, [&](ValueId id) { return value_name(graph, id); });
  const auto outputs = transformed(node.outputs, [&](ValueId id) { return declaration(graph, id, mesh); });
  std::string addends;
  for (const ValueId id : node.addends) addends += id == kNone ? "" : " + " + value_name(graph, id);
  return fmt::format("  {} = {}({}){}\n", join(outputs, ", "), to_string(*node.op), join(inputs, ", "), addends);
}

}  // namespace

Values Node::reads() const {
  Values all = inputs;
  std::ranges::copy_if(addends, std::back_inserter(all), [](ValueId id) { return id != kNone; });
  return all;
}

int Graph::add_unit() {
  layer_of_unit.push_back(count_of(layers) - 1);
  return count_of(layer_of_unit) - 1;
}

int Graph::place_in_layer(const Node& node) const {
  return node.unit -
         static_cast<int>(std::ranges::lower_bound(layer_of_unit, layer_of_unit.at(node.unit)) - layer_of_unit.begin());
}

std::string Graph::name_of(const Node& node) const {
  return fmt::format("{}:{}", layer_of(node), place_in_layer(node));
}

Types local_types(const Graph& graph, const Mesh& mesh, const Values& ids) {
  Types types = graph.types(ids);
  for (size_t i = 0; i < ids.size(); ++i) types[i].shape = local_shape(types[i].shape, graph.values[ids[i]].spec, mesh);
  return types;
}

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return count_of(values) - 1;
}

ValueId Graph::add_input(const BatchInput& input, Shape shape) {
  for (const auto& [known, id] : inputs) {
    if (known == input) return id;
  }
  return inputs.emplace_back(input, add_value({{input.dtype, std::move(shape)}, Source::kBatch, count_of(inputs)}))
      .second;
}

Values Graph::add_node(Node node) {
  node.outputs.clear();
  for (TensorType& type : output_types(*node.op, types(node.inputs))) {
    node.outputs.push_back(add_value({std::move(type)}));
  }
  node.addends.assign(node.outputs.size(), kNone);
  nodes.push_back(std::move(node));
  return nodes.back().outputs;
}

Types Graph::types(const Values& ids) const {
  return transformed(ids, [&](ValueId id) { return values.at(id).type; });
}

std::vector<int> Graph::producers() const {
  std::vector<int> producer(values.size(), kNone);
  for (int i = 0; i < count_of(nodes); ++i) {
    for (const ValueId id : nodes[i].outputs) producer[id] = i;
  }
  return producer;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> uses(values.size());
  for (const Node& node : nodes) {
    for (const ValueId id : node.reads()) ++uses[id];
  }
  for (const GradientTerm& term : gradients) ++uses[term.value];
  for (const Total& total : totals) ++uses[total.value];
  ++uses.at(result);
  return uses;
}

void drop_dead_nodes(Graph& graph) {
  std::vector<int> uses = graph.use_counts();
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::any_of(node->outputs, [&](ValueId id) { return uses[id] > 0; })) continue;
    for (const ValueId id : node->reads()) --uses[id];
    node->op = nullptr;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

void verify(const Graph& graph) {
  std::vector<bool> ready = transformed(graph.values, [](const Value& value) { return value.source != Source::kNode; });
  const auto check_ready = [&](ValueId id, std::string_view reader) {
    if (!ready.at(id)) fail("{} reads %{} before it is computed", reader, id);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.reads()) check_ready(id, node.op->name());
    if (output_types(*node.op, graph.types(node.inputs)) != graph.types(node.outputs)) {
      fail("{} has outputs of the wrong type:\n{}", node.op->name(), node_line(graph, node, nullptr));
    }
    for (const ValueId id : node.outputs) {
      if (ready[id]) fail("%{} is computed twice", id);
      ready[id] = true;
    }
  }
  check_ready(graph.result, "the result");
  for (const Total& total : graph.totals) check_ready(total.value, total.name);
  for (const GradientTerm& term : graph.gradients) {
    const Parameter& parameter = graph.parameters.at(term.parameter);
    check_ready(term.value, parameter.name);
    if (graph.values[term.value].type.shape != parameter.shape()) fail("{} has a misshapen gradient", parameter.name);
  }
}

std::string to_string(const Graph& graph, const Mesh* mesh) {
  std::string text = "given:\n";
  for (ValueId id = 0; id < count_of(graph.values); ++id) {
    if (graph.values[id].source != Source::kNode) text += "  " + declaration(graph, id, mesh) + "\n";
  }
  const Node* previous = nullptr;
  for (const Node& node : graph.nodes) {
    if (previous == nullptr || graph.layer_of(*previous) != graph.layer_of(node) || previous->phase != node.phase) {
      text += fmt::format("{} {}:\n", std::array{"forward", "backward", "weights"}.at(static_cast<size_t>(node.phase)),
                          graph.layer_of(node));
    }
    text += node_line(graph, node, mesh);
    previous = &node;
  }
  if (graph.totals.empty()) text += fmt::format("result: %{}\n", graph.result);
  for (const Total& total : graph.totals) text += fmt::format("{} += %{}\n", total.name, total.value);
  for (const GradientTerm& term : graph.gradients) {
    text += fmt::format("gradient of {} += %{}\n", graph.parameters[term.parameter].name, term.value);
  }
  return text;
}

}  // namespace weft
