#include "plan/pipelining.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pipeline/schedule.hpp"
#include "target/unit_costs.hpp"

namespace weft {
namespace {

std::vector<int64_t> by_layer(const std::vector<int64_t>& by_unit, const Graph& graph) {
  std::vector<int64_t> sums(graph.layers.size());
  for (size_t unit = 0; unit < by_unit.size(); ++unit) sums[graph.layer_of_unit[unit]] += by_unit[unit];
  return sums;
}

/// The last layer of that name, or within it, such as block.3; or else that first uses a module's weights.
int layer_named(const Job& job, const Graph& graph, const std::string& name) {
  const auto is_within = [&](const std::string& full) { return full == name || full.starts_with(name + "."); };
  int found = kNone;
  for (int layer = 0; layer < count_of(graph.layers); ++layer) found = is_within(graph.layers[layer]) ? layer : found;
  if (found != kNone) return found;
  std::vector<bool> is_used(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      const Value& value = graph.values[id];
      if (value.source != Source::kParameter || is_used[id]) continue;
      is_used[id] = true;
      if (is_within(graph.parameters[value.index].name)) found = graph.layer_of_unit[node.unit];
    }
  }
  if (found != kNone) return found;
  job.reject("parallel.split_after",
             fmt::format("names no layer {}; the nearest is {}, and weft-plan partition lists them", excerpt(name),
                         nearest_name(name, graph.layers)));
}

Cuts marked_cuts(const Job& job, const Graph& graph) {
  const std::vector<std::string>& names = job.parallel.split_after;
  Cuts cuts{0};
  for (const std::string& name : names) cuts.push_back(layer_named(job, graph, name) + 1);
  for (const int layer : names.empty() ? graph.split_markers : std::vector<int>{}) cuts.push_back(layer + 1);
  std::ranges::sort(cuts);
  cuts.push_back(count_of(graph.layers));
  if (const auto twice = std::ranges::adjacent_find(cuts); twice != cuts.end()) {
    job.reject(names.empty() ? "parallel.partition" : "parallel.split_after",
               fmt::format("leaves the stage after {} empty; remove that split", graph.layers[*twice - 1]));
  }
  return cuts;
}

/// Checks that the ranges tile the layers, and gives each stage's rank.
Cuts explicit_cuts(const Job& job, int layers, std::vector<int>& rank_of_stage) {
  const Ranges& ranges = job.parallel.ranges;
  const auto reject = [&](const std::string& complaint) { job.reject("parallel.ranges", complaint); };
  if (ranges.empty())
    reject("is not set, and partition explicit needs it; give each rank's ranges, as [[[0, 2]], [[2, 5]]]");
  if (count_of(ranges) != job.parallel.pp) {
    reject(fmt::format("is for {}, but parallel.pp = {}; give a list of ranges for each",
                       counted(count_of(ranges), "rank"), job.parallel.pp));
  }
  std::vector<std::array<int, 3>> ordered;
  for (int rank = 0; rank < count_of(ranges); ++rank) {
    if (ranges[rank].empty())
      reject(fmt::format("gives rank {} no layers; give it a range, or lower parallel.pp", rank));
    for (const auto& [first, end] : ranges[rank]) {
      if (first >= end)
        reject(fmt::format("has the empty range [{}, {}]; a range ends before its second number", first, end));
      if (end > layers)
        reject(fmt::format("reaches {}, but the model has {}; weft-plan partition lists them", end,
                           counted(layers, "layer")));
      ordered.push_back({first, end, rank});
    }
  }
  std::ranges::sort(ordered);
  ordered.push_back({layers, layers, kNone});
  Cuts cuts{0};
  for (const auto& [first, end, rank] : ordered) {
    if (first != cuts.back()) {
      reject(fmt::format("gives layer {} to {}; cover each of layers 0 to {} once", std::min(first, cuts.back()),
                         first < cuts.back() ? "two stages" : "no stage", layers - 1));
    }
    if (rank == kNone) break;
    cuts.push_back(end);
    rank_of_stage.push_back(rank);
  }
  return cuts;
}

Cuts computed_cuts(const Job& job, const Graph& graph, const Plan& plan, int stages) {
  const Partition policy = job.parallel.partition;
  const bool by_op = cuts_inside_layers(policy);
  const int items = by_op ? count_of(graph.layer_of_unit) : count_of(graph.layers);
  if (stages > items) {
    job.reject(
        "parallel.pp",
        fmt::format("{}is more stages than the model's {}; use at most that{}",
                    stages == job.parallel.pp ? "" : fmt::format("with its virtual stages makes {}, which ", stages),
                    counted(items, by_op ? "op" : "layer"), by_op ? "" : ", or parallel.partition = graph"));
  }
  if (stages == 1) return {0, items};
  const auto ranks = static_cast<int>(job.parallel.pp);
  if (policy == Partition::kUniform)
    return stages % ranks == 0 ? uniform_cuts(items, ranks, stages / ranks) : uniform_cuts(items, stages, 1);
  const UnitCosts costs = unit_costs(graph, plan.target, plan.mesh.size(plan.mesh.stage_axes()) / plan.mesh.replicas());
  if (policy == Partition::kGraph) return balanced_cuts(costs.time, stages, costs.crossing);
  if (policy == Partition::kGraphBalanced) return balanced_cuts(costs.parameters, stages);
  return balanced_cuts(by_layer(policy == Partition::kBalanced ? costs.parameters : costs.time, graph), stages);
}

void check_keys_are_used(const Job& job) {
  const Job::Parallel& parallel = job.parallel;
  if (!parallel.ranges.empty() && parallel.partition != Partition::kExplicit)
    job.reject("parallel.ranges", "needs parallel.partition = explicit; set that, or remove it");
  if (!parallel.split_after.empty() && parallel.partition != Partition::kCustomized) {
    job.reject("parallel.split_after", "needs parallel.partition = customized; set that, or remove it");
  }
}

/// The placement that a schedule file, or else the schedule's name, gives. `marked` is the number of stages that
/// markers make, or 0.
std::vector<int> scheduled_placement(const Job& job, const std::optional<Schedule>& written, int marked) {
  if (written) return written->rank_of_stage;
  const Job::Parallel& parallel = job.parallel;
  const auto ranks = static_cast<int>(parallel.pp);
  const int usual = marked > 0 && marked % ranks == 0 ? marked / ranks : usual_virtual_stages(parallel.schedule.choice);
  const int64_t virtual_stages = parallel.virtual_stages.value_or(usual);
  if (virtual_stages * ranks > kMostMicrobatches)
    job.reject("parallel.virtual_stages", "makes over 65,536 stages; lower it");
  return usual_placement(parallel.schedule.choice, ranks, static_cast<int>(virtual_stages));
}

}  // namespace

std::optional<Schedule> read_rows_of_schedule(const Job& job) {
  const Path& file = job.parallel.schedule.file;
  if (file.empty()) return std::nullopt;
  return parse_schedule(read_text_file(file, "parallel.schedule", kMostScheduleBytes), file);
}

std::optional<Schedule> read_schedule_file(const Job& job) {
  std::optional<Schedule> schedule = read_rows_of_schedule(job);
  if (schedule && count_of(schedule->passes) != job.parallel.pp) {
    job.reject("parallel.schedule", fmt::format("has {}, but parallel.pp = {}; write a row for each pipeline rank",
                                                counted(count_of(schedule->passes), "row"), job.parallel.pp));
  }
  return schedule;
}

bool cuts_inside_layers(Partition partition) {
  return partition == Partition::kGraph || partition == Partition::kGraphBalanced;
}

void plan_pipeline(const ResolvedJob& job, const Graph& graph, Plan& plan) {
  check_keys_are_used(job);
  const Job::Parallel& parallel = job.parallel;
  const std::optional<Schedule>& written = job.written_schedule;
  std::vector<int> rank_of_stage;
  Cuts cuts;
  if (parallel.partition == Partition::kExplicit) {
    cuts = explicit_cuts(job, count_of(graph.layers), rank_of_stage);
    if (written && written->rank_of_stage != rank_of_stage) {
      job.reject("parallel.ranges", fmt::format("puts the stages on ranks {}, but the schedule on {}; make them agree",
                                                join(rank_of_stage, ","), join(written->rank_of_stage, ",")));
    }
  } else if (parallel.partition == Partition::kCustomized) {
    cuts = marked_cuts(job, graph);
    rank_of_stage = scheduled_placement(job, written, count_of(cuts) - 1);
    if (cuts.size() != rank_of_stage.size() + 1) {
      job.reject(
          "parallel.partition",
          fmt::format("has {}, but {} on {} need {}; name them in parallel.split_after, or mark them in the layer file",
                      counted(count_of(cuts) - 2, "split"), counted(count_of(rank_of_stage), "stage"),
                      counted(parallel.pp, "rank"), rank_of_stage.size() - 1));
    }
  } else {
    rank_of_stage = scheduled_placement(job, written, 0);
    cuts = computed_cuts(job, graph, plan, count_of(rank_of_stage));
  }
  const int64_t virtual_stages = ceil_div(count_of(rank_of_stage), parallel.pp);
  if (parallel.virtual_stages.value_or(virtual_stages) != virtual_stages) {
    job.reject("parallel.virtual_stages", fmt::format("disagrees with the {} of the ranges or the schedule; remove it",
                                                      counted(count_of(rank_of_stage), "stage")));
  }
  if (int64_t{job.microbatches} * count_of(rank_of_stage) > kMostPasses) {
    job.reject("train.batch",
               fmt::format("makes over {} forward passes on a replica; lower it, or raise train.micro_batch",
                           with_commas(kMostPasses)));
  }

  if (!cuts_inside_layers(parallel.partition)) {
    const std::vector<int>& layer_of = graph.layer_of_unit;
    for (int& cut : cuts) cut = static_cast<int>(std::ranges::lower_bound(layer_of, cut) - layer_of.begin());
  }
  plan.stage_of_unit.clear();
  for (int stage = 0; stage + 1 < count_of(cuts); ++stage) plan.stage_of_unit.resize(cuts[stage + 1], stage);
  plan.schedule = written ? *written : make_schedule(parallel.schedule.choice, rank_of_stage, job.microbatches);
}

}  // namespace weft
