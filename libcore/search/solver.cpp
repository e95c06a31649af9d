#include "search/solver.hpp"

#include <set>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "base/toml.hpp"
#include "memory/recompute.hpp"
#include "memory/usage.hpp"
#include "plan/fitting.hpp"

namespace weft {
namespace {

/// One op or parameter, and what the policy says of it.
struct Subject {
  std::string exact;    ///< the pattern of it alone
  std::string general;  ///< and of its like
  std::string value;
  std::string remark;
  std::vector<std::string> names;  ///< that a pattern may match
};

/// One line for all that a general pattern matches, if they agree; otherwise a line for each.
std::string lines_for(const std::vector<Subject>& subjects) {
  std::map<std::string, bool> is_agreed;
  std::set<std::string> written;
  std::string text;
  for (const Subject& own : subjects) {
    const auto [entry, is_new] = is_agreed.try_emplace(own.general);
    if (is_new) {
      entry->second = std::ranges::all_of(subjects, [&](const Subject& other) {
        return other.value == own.value ||
               std::ranges::none_of(other.names, [&](const std::string& name) { return matches(own.general, name); });
      });
    }
    const std::string& pattern = entry->second ? own.general : own.exact;
    if (written.insert(pattern).second)
      text += fmt::format("{} = {}  # {}\n", toml_string(pattern), own.value, own.remark);
  }
  return text;
}

/// From the default policy's program, which has the same ZeRO, schedule and recomputation.
StrategyScales scales_of(const PlannedJob& planned, const CostModel& costs) {
  const double slots = static_cast<double>(planned.saved_elements()) / static_cast<double>(planned.stored_count()) - 1;
  StrategyScales scales;
  const std::vector<int64_t> saved = saved_bytes_by_rank(shard_graph(planned.forward, planned.plan), planned.plan);
  for (int rank = 0; rank < count_of(saved); ++rank) {
    const PipelineRank& pp_rank = planned.training.pp_ranks[rank];
    const MemoryUse use = memory_use(pp_rank);
    double elements = 1;
    for (const ParameterShard& shard : pp_rank.parameters)
      elements += static_cast<double>(shard.weight.type.elements());
    const int64_t rest = planned.arena_bytes(rank) - use.state() - use.activations;
    scales.state.push_back(static_cast<double>(held_bytes(pp_rank, planned.plan) - pp_rank.arena_bytes + use.state()) /
                           elements);
    scales.saved.push_back(static_cast<double>(use.activations) /
                           static_cast<double>(std::max<int64_t>(1, saved[rank])));
    scales.room.push_back(static_cast<double>(planned.job.memory.limit.bytes.value_or(int64_t{1} << 60) - rest));
  }
  const Mesh& mesh = planned.plan.mesh;
  const Reach replicas = reach_of({mesh.batch_axes()}, mesh, 0, costs);
  scales.step_seconds_per_element =
      (costs.memory_seconds(update_bytes(slots)) - costs.memory_seconds(0)) / planned.plan.zero_group +
      replicas.seconds(CollectiveKind::kAllReduce, 4) - replicas.seconds(CollectiveKind::kAllReduce, 0);
  return scales;
}

/// The plan's stages and schedule, on a mesh whose tp is one axis.
Plan with_whole_axes(const PlannedJob& planned) {
  Plan plan = planned.plan;
  plan.mesh = Mesh::for_training(plan.mesh.replicas(), plan.mesh.size(kTensorAxis), plan.mesh.size(kPipelineAxis));
  return plan;
}

}  // namespace

std::string policy_text(const Graph& forward, const Strategies& strategies, const std::vector<int>& choices) {
  std::vector<Subject> parameters;
  for (size_t i = 0; i < forward.parameters.size(); ++i) {
    const Parameter& parameter = forward.parameters[i];
    const int variable = strategies.variable_of_parameter[i];
    const int split = variable == kNone ? kNone : strategies.dimensions[i][choices[variable]];
    std::vector<std::string_view> spec(parameter.dims.size(), "R");
    if (split != kNone) spec[split] = kTensorAxis;
    parameters.push_back({exact_pattern(parameter.name),
                          any_numbers(parameter.name),
                          toml_string(join(spec, ",")),
                          excerpt(parameter.dimensions_text()),
                          {parameter.name, parameter.storage.name}});
  }
  std::vector<Subject> ops;
  for (size_t i = 0; i < forward.nodes.size(); ++i) {
    const Node& node = forward.nodes[i];
    const char factor = strategies.factors[i][choices[strategies.variable_of_node[i]]];
    const Signature signature = node.op->signature(forward.types(node.inputs));
    const std::string name = forward.name_of(node);
    ops.push_back({exact_pattern(name),
                   any_numbers(forward.layer_of(node)) + name.substr(name.rfind(':')),
                   factor == '\0' ? "{}" : fmt::format("{{ {} = \"{}\" }}", factor, kTensorAxis),
                   fmt::format("{} {}->{}", node.op->name(), join(signature.inputs, ","), signature.outputs.front()),
                   {name}});
  }
  return "defaults = false\n\n[parameters]\n" + lines_for(parameters) + "\n[ops]\n" + lines_for(ops);
}

PlannedJob plan_with_solver(const Job& job, const ModelSpec& model, const Resources& resources,
                            const Cluster& cluster) {
  constexpr int kMostTries = 6;
  if (!job.parallel.policy.is(PolicyChoice::kAuto) || !job.parallel.solved_policy.empty())
    return plan_job(job, model, resources);
  Job plain = job;
  plain.parallel.solved_policy = "# The solver found nothing faster than the default policy.\ndefaults = true\n";
  PlannedJob best = plan_job(plain, model, resources);
  if (job.parallel.tp == 1) {
    best.notices.emplace_back("parallel.policy = auto shards over tp, which is 1; raise parallel.tp, or search for it");
    return best;
  }

  const auto started = Clock::now();
  const CostModel costs = costs_for(best, cluster);
  Strategies strategies = price_strategies(best.forward, with_whole_axes(best), costs, scales_of(best, costs));
  ChoiceProblem& problem = strategies.problem;
  for (int tried = 1; tried <= kMostTries; ++tried) {
    const double left = job.parallel.solver_seconds - seconds_since(started);
    const std::optional<Choices> choices = left > 0 ? solve(problem, left) : std::nullopt;
    if (left <= 0 || (choices && !choices->is_proven))
      best.notices.emplace_back(
          "the solver ran out of time, so this is its best so far; raise parallel.solver_seconds");
    if (!choices) break;

    Job solved = job;
    solved.train.micro_batch = best.job.train.micro_batch;
    solved.parallel.solved_policy = fmt::format("# Solved for tp {}, with microbatches of {}.\n", job.parallel.tp,
                                                counted(best.plan.micro_batch, "row")) +
                                    policy_text(best.forward, strategies, choices->taken);
    PlannedJob planned = plan_job(solved, model, resources);
    if (planned.fits()) {
      const bool is_better =
          !best.fits() || forecast(planned, cluster).step_seconds() < forecast(best, cluster).step_seconds();
      if (!choices->is_proven) planned.notices.push_back(best.notices.back());
      return is_better ? planned : best;
    }
    if (!choices->is_proven) break;
    // The program holds more than the problem counts, so the next try leaves that much more room.
    for (size_t rank = 0; rank < problem.limits.size(); ++rank) {
      const int64_t over = planned.held_bytes(static_cast<int>(rank)) - planned.job.memory_limit;
      if (over > 0) problem.limits[rank] = problem.bytes_of(choices->taken, rank) - static_cast<double>(over * tried);
    }
  }
  return best;
}

}  // namespace weft
