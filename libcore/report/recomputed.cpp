#include <algorithm>
#include <map>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "report/memory_reports.hpp"

namespace weft {
namespace {

std::string kind_of_layer(const std::string& name) {
  std::vector<std::string> parts = split(name, ".");
  std::ranges::replace_if(parts, [](const std::string& part) { return parse_count(part).has_value(); }, "*");
  return join(parts, ".");
}

}  // namespace

std::vector<RecomputedOps> recomputed_ops(const PlannedJob& planned) {
  if (!planned.recomputes()) return {};
  const Graph graph = shard_graph(planned.forward, planned.plan);
  std::map<int, std::vector<std::string>> by_layer;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!planned.plan.recomputed[i]) continue;
    std::vector<std::string>& names = by_layer[graph.layer_of_unit[graph.nodes[i].unit]];
    if (std::ranges::count(names, graph.nodes[i].op->name()) == 0) names.emplace_back(graph.nodes[i].op->name());
  }
  std::vector<RecomputedOps> all;
  for (const auto& [layer, names] : by_layer) {
    const RecomputedOps own{kind_of_layer(graph.layers[layer]), 0, names};
    const auto same = std::ranges::find_if(
        all, [&](const RecomputedOps& other) { return other.layers == own.layers && other.ops == own.ops; });
    ++(same == all.end() ? all.emplace_back(own) : *same).count;
  }
  return all;
}

std::string recomputed_text(const std::vector<RecomputedOps>& all) {
  const auto text_of = [](const RecomputedOps& own) {
    return fmt::format("{} in {}{}", join(own.ops, ", "), own.count > 1 ? fmt::format("{} of ", own.count) : "",
                       own.layers);
  };
  return join(transformed(all, text_of), "; ");
}

}  // namespace weft
