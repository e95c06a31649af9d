#include <numeric>

#include "base/text.hpp"
#include "pipeline/drawing.hpp"
#include "pipeline/play.hpp"
#include "plan/pipelining.hpp"
#include "report/reports.hpp"
#include "report/table.hpp"
#include "target/unit_costs.hpp"

namespace weft {
namespace {

int64_t sum_between(const std::vector<int64_t>& values, int first, int end) {
  return std::accumulate(values.begin() + first, values.begin() + end, int64_t{0});
}

}  // namespace

Report partition_report(const std::vector<int64_t>& weights, const Cuts& cuts, const std::vector<int>& rank_of_stage) {
  Table table{{"stage", "rank", "items", "weight"}};
  std::vector<int64_t> loads;
  for (int stage = 0; stage < count_of(rank_of_stage); ++stage) {
    loads.push_back(sum_between(weights, cuts[stage], cuts[stage + 1]));
    table.push_back({std::to_string(stage), std::to_string(rank_of_stage[stage]),
                     fmt::format("[{}, {})", cuts[stage], cuts[stage + 1]), with_commas(loads.back())});
  }
  const int64_t heaviest = std::ranges::max(loads);
  return {aligned(table) + fmt::format("The heaviest stage weighs {}.\n", with_commas(heaviest)),
          {{"parts", ranges_of(cuts, rank_of_stage)}, {"stage_weights", loads}, {"bottleneck", heaviest}}};
}

Report partition_report(const PlannedJob& planned) {
  const Graph& graph = planned.forward;
  const Plan& plan = planned.plan;
  const UnitCosts costs = unit_costs(graph, plan.target, 1);
  const auto all_time = static_cast<double>(sum_between(costs.time, 0, count_of(costs.time)));
  const bool by_op = cuts_inside_layers(planned.job.parallel.partition);
  Table table{{"stage", "rank", by_op ? "ops" : "layers", "parameters", "time", "sends on", "holds"}};
  Json stages = Json::array();
  Cuts cuts{0};
  int first = 0;
  for (int stage = 0; stage < plan.stages(); ++stage) {
    const int rank = plan.schedule.rank_of_stage[stage];
    const PipelineRank& holder = planned.training.pp_ranks[rank];
    const auto end = static_cast<int>(std::ranges::upper_bound(plan.stage_of_unit, stage) - plan.stage_of_unit.begin());
    cuts.push_back(by_op ? end : graph.layer_of_unit[end - 1] + 1);
    const int64_t parameters = sum_between(costs.parameters, first, end);
    const double share = static_cast<double>(sum_between(costs.time, first, end)) / all_time;
    const int64_t sent = holder.pool(Pool::kForwardOut, holder.owner_of(stage)).slot_bytes;
    const Stage& own = holder.stages[holder.owner_of(stage)];
    table.push_back({std::to_string(stage), std::to_string(rank), fmt::format("[{}, {})", cuts[stage], cuts[stage + 1]),
                     with_commas(parameters), fmt::format("{:.1f}%", 100 * share), format_bytes(sent),
                     own.layers_text()});
    stages.push_back({{"rank", rank},
                      {"layers", own.layers},
                      {"parameters", parameters},
                      {"time_share", share},
                      {"sent_bytes", sent}});
    first = end;
  }
  Table layers{{"layer", "name"}};
  for (const std::string& name : graph.layers) layers.push_back({std::to_string(layers.size() - 1), name});
  return {aligned(layers) + "\n" + aligned(table),
          {{"parts", ranges_of(cuts, plan.schedule.rank_of_stage)}, {"layers", graph.layers}, {"stages", stages}}};
}

Report schedule_report(const Schedule& schedule, int columns) {
  Table table{{"rank", "idle", "of", "bubble", "peak activations", "awaiting I"}};
  Json json{{"bubble", 0}};
  double bubble = 0;
  for (const RankSummary& rank : summarise(schedule)) {
    bubble = std::max(bubble, rank.bubble());
    const auto passes =
        transformed(schedule.passes[table.size() - 1], [](const Action& pass) { return to_string(pass); });
    table.push_back({std::to_string(table.size() - 1), std::to_string(rank.idle), std::to_string(rank.span),
                     fmt::format("{:.1f}%", 100 * rank.bubble()), fmt::format("{:.4g}", rank.peak_activations),
                     fmt::format("{:.4g}", rank.peak_awaiting)});
    json["peak_activations"].push_back(rank.peak_activations);
    json["peak_awaiting_inputs"].push_back(rank.peak_awaiting);
    json["passes"].push_back(passes);
  }
  json["bubble"] = bubble;
  return {draw_as_text(schedule, columns) + "\n" + aligned(table) +
              fmt::format("The bubble is {:.1f}%. Activations count what a rank keeps for one microbatch as 1.\n",
                          100 * bubble),
          json};
}

}  // namespace weft
