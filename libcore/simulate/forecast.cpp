#include "simulate/forecast.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "graph/ops/attention.hpp"

namespace weft {
namespace {

RankTimes mean_of(const std::vector<RankTimes>& pp_ranks) {
  RankTimes mean;
  for (double RankTimes::* part : {&RankTimes::compute, &RankTimes::communication, &RankTimes::bubble,
                                   &RankTimes::in_passes, &RankTimes::in_messages, &RankTimes::in_chunks,
                                   &RankTimes::in_offload, &RankTimes::slowdown, &RankTimes::traffic}) {
    for (const RankTimes& own : pp_ranks) mean.*part += own.*part / count_of(pp_ranks);
  }
  return mean;
}

/// What the recomputed nodes add to a rank's step, on average.
double recompute_seconds(const PlannedJob& planned, const CostModel& costs) {
  double seconds = 0;
  for (const PipelineRank& pp_rank : planned.training.pp_ranks) {
    for (const Stage& own : pp_rank.stages) {
      // A recomputed node shares its op with the original.
      std::set<const Op*> forward;
      for (const InstructionList* list : {&own.forward, &own.backward}) {
        for (const Instruction& instruction : *list) {
          const auto* compute = std::get_if<Compute>(&instruction);
          if (compute == nullptr) continue;
          if (list == &own.forward) forward.insert(compute->op.get());
          if (list == &own.backward && forward.contains(compute->op.get()))
            seconds += costs.op_seconds(*compute->op, compute->input_types(), compute->output_types(),
                                        planned.training.target);
        }
      }
    }
  }
  return seconds * planned.training.microbatches / count_of(planned.training.pp_ranks);
}

/// What attention in bf16 takes of a rank's step, on average, where it does not go to cuDNN; and the reason.
std::pair<double, std::string> declined_attention(const Program& program, const CostModel& costs) {
  double seconds = 0;
  std::string_view reason;
  for (const PipelineRank& pp_rank : program.pp_ranks) {
    for (const InstructionList* list : pp_rank.lists()) {
      for (const Instruction& instruction : *list) {
        const auto* compute = std::get_if<Compute>(&instruction);
        if (compute == nullptr || dynamic_cast<const AttentionOp*>(compute->op.get()) == nullptr) continue;
        const std::string_view own = costs.cudnn_refusal(*compute->op, compute->input_types(), program.target);
        if (own.empty()) continue;
        reason = own;
        seconds += costs.op_seconds(*compute->op, compute->input_types(), compute->output_types(), program.target);
      }
    }
  }
  return {seconds * program.microbatches / count_of(program.pp_ranks),
          fmt::format("attention on weft's own kernel, since {}", reason)};
}

std::string traffic_in_passes(const Job::Parallel& parallel) {
  if (parallel.ep > 1 && parallel.tp == 1 && parallel.cp == 1) return "dispatch to experts";
  std::vector<std::string> kinds;
  if (parallel.ep > 1) kinds.emplace_back("dispatch");
  if (parallel.cp > 1) kinds.emplace_back("context-parallel");
  if (parallel.tp > 1 || kinds.empty()) kinds.emplace_back("tensor-parallel");
  return join(kinds, " and ") + " traffic";
}

/// The factors on a predicted time between which the real one lies. docs/performance.md has the runs behind them.
std::array<double, 2> error_range(const Cluster& cluster) {
  if (cluster.has_gpus()) return {0.9, 1.25};
  return cluster.is_measured ? std::array{0.85, 1.2} : std::array{0.5, 2.0};
}

std::string limit_of(const PlannedJob& planned, const Forecast& known, const CostModel& costs, double filler_share) {
  constexpr double kLeastNamed = 0.03;
  const RankTimes& mean = known.mean;
  const std::vector<std::pair<double, std::string>> losses{{mean.bubble, "pipeline bubble"},
                                                           {mean.in_passes, traffic_in_passes(planned.job.parallel)},
                                                           {mean.in_messages, "pipeline messages"},
                                                           {mean.in_chunks, "data-parallel traffic"},
                                                           {mean.in_offload, "offload"},
                                                           {mean.slowdown, "kernels slowed by traffic"},
                                                           {recompute_seconds(planned, costs), "recomputation"},
                                                           declined_attention(planned.training, costs),
                                                           {mean.compute * filler_share, "filler rows"}};
  const auto& [seconds, name] = *std::ranges::max_element(losses, {}, [](const auto& loss) { return loss.first; });
  const double share = seconds / known.step_seconds();
  return share < kLeastNamed ? "compute" : fmt::format("{} ({:.0f}%)", name, 100 * share);
}

}  // namespace

double model_flops(const Graph& forward) {
  std::vector<bool> has_gradient = transformed(forward.values, [&](const Value& value) {
    return value.source == Source::kParameter && !forward.parameters[value.index].is_frozen;
  });
  double flops = 0;
  for (const Node& node : forward.nodes) {
    const auto gradients = std::ranges::count_if(node.inputs, [&](ValueId id) { return has_gradient[id]; });
    has_gradient[node.outputs.front()] = gradients > 0;
    if (!node.op->multiplies_matrices()) continue;
    flops += node.op->flops(forward.types(node.inputs), forward.types(node.outputs)) *
             static_cast<double>(1 + std::min<int64_t>(gradients, 2));
  }
  return flops;
}

Resources resources_on(const Cluster& cluster, const Job& job, int ranks) {
  if (job.train.device != DeviceChoice::kAuto && (job.train.device == DeviceChoice::kCuda) != cluster.has_gpus()) {
    job.reject("train.device", fmt::format("does not suit {}, which has {}; name another profile with --cluster",
                                           cluster.place, cluster.has_gpus() ? "GPUs" : "only CPUs"));
  }
  const int64_t neighbours = cluster.ranks_on_node(std::max(ranks, 1));
  return {ranks,
          static_cast<int>(std::max<int64_t>(1, cluster.node_cores / neighbours)),
          cluster.device,
          default_limit(cluster.has_gpus() ? cluster.gpu_memory : cluster.node_memory / neighbours),
          default_limit(cluster.node_memory / neighbours),
          cluster.capability};
}

CostModel costs_for(const PlannedJob& planned, const Cluster& cluster) {
  return {cluster, planned.job.precision, planned.plan.mesh.ranks(), planned.plan.target.threads};
}

int64_t checkpoint_bytes(const PlannedJob& planned) { return size_of(DType::kF32) * planned.saved_elements(); }

Forecast forecast(const PlannedJob& planned, const Cluster& cluster) {
  const Program& program = planned.training;
  const ResolvedJob& job = planned.job;
  const CostModel costs = costs_for(planned, cluster);
  Forecast known;
  known.simulation = simulate(program, costs, planned.plan.offloads_to_files);
  known.mean = mean_of(known.simulation.pp_ranks);

  const double seconds = known.step_seconds();
  const int ranks = program.mesh.ranks();
  const auto rows = static_cast<double>(job.train.batch);
  const double rows_at_once = static_cast<double>(program.micro_batch) * program.mesh.replicas();
  known.tokens_per_second = rows * static_cast<double>(job.row_tokens) / seconds;
  known.mfu = model_flops(planned.forward) * rows / rows_at_once / (seconds * ranks * costs.peak());
  known.step_range = {seconds * error_range(cluster)[0], seconds * error_range(cluster)[1]};
  if (job.train.epochs == 0) {
    known.run_seconds = seconds * static_cast<double>(job.train.steps);
    known.device_hours = *known.run_seconds / 3600 * ranks * (cluster.has_gpus() ? 1 : program.target.threads);
  }
  known.checkpoint_bytes = checkpoint_bytes(planned);
  for (int rank = 0; rank < count_of(program.pp_ranks) && cluster.has_gpus(); ++rank) {
    const int64_t own = program.pp_ranks[rank].pool(Pool::kStore).bytes() + planned.snapshot_bytes();
    known.host_bytes = std::max(known.host_bytes, own * cluster.ranks_on_node(ranks));
  }
  known.fits = planned.fits() && known.host_bytes <= cluster.node_memory;
  known.limit = limit_of(planned, known, costs, 1 - rows / (rows_at_once * program.microbatches));
  return known;
}

}  // namespace weft
