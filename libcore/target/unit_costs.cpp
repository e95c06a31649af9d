#include "target/unit_costs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/autodiff.hpp"

namespace weft {
namespace {

struct NominalRates {
  double flops, bytes;  ///< a second
};

/// Round figures for one core and for one GPU. Threads are left out, so that a partition is the same on every machine.
NominalRates rates_of(const Target& target, DType precision) {
  if (!target.is_gpu()) return {6e10, 1e10};
  return {precision == DType::kBF16 ? 5e14 : 4e13, 2.5e12};
}

std::vector<double> seconds_by_unit(const Graph& graph, const Target& target, int sharers) {
  std::vector<double> seconds(graph.layer_of_unit.size());
  for (const Node& node : graph.nodes)
    seconds[node.unit] += op_seconds(*node.op, graph.types(node.inputs), graph.types(node.outputs), target) / sharers;
  return seconds;
}

std::vector<double> crossing_seconds(const Graph& forward) {
  std::vector<int> last_reader(forward.values.size(), kNone);
  for (const Node& node : forward.nodes) {
    for (const ValueId id : node.inputs) last_reader[id] = node.unit;
  }
  std::vector<int64_t> changes(forward.layer_of_unit.size() + 1);
  for (const Node& node : forward.nodes) {
    for (const ValueId id : node.outputs) {
      if (last_reader[id] == kNone) continue;
      changes[node.unit + 1] += forward.values[id].type.bytes();
      changes[last_reader[id] + 1] -= forward.values[id].type.bytes();
    }
  }
  std::vector<double> seconds;
  int64_t bytes = 0;
  for (size_t unit = 0; unit + 1 < changes.size(); ++unit)
    seconds.push_back(kAcrossNodes.beta * static_cast<double>(bytes += changes[unit]));
  return seconds;
}

std::vector<int64_t> parameters_by_unit(const Graph& forward) {
  std::vector<int64_t> counts(forward.layer_of_unit.size());
  std::vector<bool> is_counted(forward.parameters.size());
  for (const Node& node : forward.nodes) {
    for (const ValueId id : node.inputs) {
      const Value& value = forward.values[id];
      if (value.source != Source::kParameter || is_counted[value.index]) continue;
      is_counted[value.index] = true;
      const Parameter& parameter = forward.parameters[value.index];
      counts[node.unit] += std::min(product_of(parameter.shape()), product_of(parameter.storage.shape));
    }
  }
  return counts;
}

}  // namespace

double op_seconds(const Op& op, const Types& inputs, const Types& outputs, const Target& target) {
  const NominalRates rates = rates_of(target, inputs.front().dtype);
  const double arithmetic = op.multiplies_matrices() ? op.flops(inputs, outputs) / rates.flops : 0;
  return arithmetic + op.traffic(inputs, outputs, false) / rates.bytes;
}

UnitCosts unit_costs(const Graph& forward, const Target& target, int sharers) {
  const bool has_loss = !forward.totals.empty();
  const std::vector<double> time = seconds_by_unit(has_loss ? differentiate(forward) : forward, target, sharers);
  const std::vector<double> crossing = crossing_seconds(forward);
  const double tick = (std::accumulate(time.begin(), time.end(), 0.0) + std::ranges::max(crossing)) / 1e12;
  const auto in_ticks = [&](double seconds) -> int64_t { return std::llround(seconds / tick); };
  return {parameters_by_unit(forward), transformed(time, in_ticks), transformed(crossing, in_ticks)};
}

}  // namespace weft
