#include "model/mixing.hpp"

#include <set>

#include "graph/ops/attention.hpp"

namespace weft {

/// It follows the dimension through each op's factors. An op keeps it apart if it has one factor for it, which could be
/// split, and which the output still has.
std::optional<std::string> layer_mixing_along(const Graph& graph, BatchDimension dimension) {
  std::vector<size_t> place(graph.values.size(), std::string::npos);  // of the dimension in each value
  for (size_t id = 0; id < place.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.source == Source::kBatch && static_cast<int>(dimension) < value.type.rank())
      place[id] = static_cast<size_t>(dimension);
  }
  for (const Node& node : graph.nodes) {
    if (node.outputs.front() == graph.result) continue;
    const Signature signature = node.op->signature(graph.types(node.inputs));
    std::set<char> factors;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (place[node.inputs[i]] != std::string::npos) factors.insert(signature.inputs[i].at(place[node.inputs[i]]));
    }
    if (node.op->name() == Attention::kName) factors.erase('t');  // another sequence's keys
    if (factors.empty()) continue;
    const char factor = *factors.begin();
    for (size_t i = 0; i < node.outputs.size(); ++i) place[node.outputs[i]] = signature.outputs[i].find(factor);
    const bool is_whole = signature.whole.find(factor) != std::string::npos && node.op->name() != Attention::kName;
    if (factors.size() > 1 || is_whole || place[node.outputs.front()] == std::string::npos) return graph.layer_of(node);
  }
  return std::nullopt;
}

std::vector<bool> values_of_source(const Graph& graph) {
  std::vector<bool> is_of_source(graph.values.size());
  for (const auto& [input, id] : graph.inputs) is_of_source[id] = input.dims[1] == "source";
  if (std::ranges::count(is_of_source, true) == 0) return is_of_source;
  for (const Node& node : graph.nodes) {
    const Signature signature = node.op->signature(graph.types(node.inputs));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      for (size_t out = 0; out < node.outputs.size() && is_of_source[node.inputs[i]]; ++out) {
        if (signature.outputs[out].find(signature.inputs[i][1]) == 1) is_of_source[node.outputs[out]] = true;
      }
    }
  }
  return is_of_source;
}

}  // namespace weft
