#include "search/sketch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/reshard.hpp"
#include "memory/chunking.hpp"
#include "memory/recompute.hpp"

namespace weft {
namespace {

std::vector<double> seconds_by_node(const Graph& graph, const Plan& plan, const CostModel& costs) {
  const Mesh& mesh = plan.mesh;
  std::map<Axes, Reach> reaches;
  std::vector<double> seconds;
  for (const Node& node : graph.nodes) {
    const Types inputs = local_types(graph, mesh, node.inputs);
    const auto* reshard = dynamic_cast<const Reshard*>(node.op.get());
    if (reshard == nullptr || !reshard->step.collective) {
      seconds.push_back(costs.op_seconds(*node.op, inputs, local_types(graph, mesh, node.outputs), plan.target));
      continue;
    }
    const auto [reach, is_new] = reaches.try_emplace(reshard->step.axes);
    if (is_new) reach->second = reach_of({reshard->step.axes}, mesh, 0, costs);
    seconds.push_back(reach->second.seconds(*reshard->step.collective, static_cast<double>(inputs[0].bytes())));
  }
  return seconds;
}

}  // namespace

Sketch::Sketch(Job job, const ModelSpec& model, const Resources& resources, const Cluster& cluster) {
  const Job::Parallel asked = std::exchange(job.parallel, {});
  job.parallel.tp = asked.tp;
  job.parallel.sequence = asked.sequence;
  job.parallel.policy = asked.policy;
  Resources replica = resources;
  replica.ranks = kAsFewAsNeeded;
  const CostModel costs(cluster, precision_of(job, cluster.device), resources.ranks,
                        static_cast<int>(job.train.threads.value_or(resources.threads)));
  for (const int64_t rows : {1, 2}) {
    job.train.micro_batch = job.train.batch = rows;
    const PlannedJob outline = outline_job(job, model, replica);
    const Plan& plan = outline.plan;
    const Graph sharded = shard_graph(outline.forward, plan);
    const Graph fused = fuse_rotations(fuse(sharded, plan), plan);
    const std::vector<double> seconds = seconds_by_node(fused, plan, costs);
    const double all = std::accumulate(seconds.begin(), seconds.end(), 0.0);
    if (rows == 2) {
      each_row_ = all - one_row_;
      break;
    }
    one_row_ = all;
    nodes_ = count_of(sharded.nodes);
    layer_ticks_.resize(fused.layers.size());
    for (size_t i = 0; i < seconds.size(); ++i)
      layer_ticks_[fused.layer_of_unit[fused.nodes[i].unit]] += std::llround(seconds[i] / all * 1e12);
    for (int i = 0; i < count_of(fused.parameters); ++i) {
      const auto own = static_cast<double>(room_of(fused, plan, i));
      elements_ += own;
      if (fused.parameters[i].is_frozen) continue;
      trained_elements_ += own;
      slot_elements_ += own * static_cast<double>(plan.optimizer->rule_for(fused.parameters[i]).slots().size());
    }
    saved_bytes_ = static_cast<double>(saved_bytes_by_rank(sharded, plan).front());
    if (job.memory.recompute != Recompute::kNone) find_savings(sharded, outline, seconds_by_node(sharded, plan, costs));
  }
}

void Sketch::find_savings(const Graph& sharded, const PlannedJob& outline, const std::vector<double>& node_seconds) {
  const bool is_selective = outline.job.memory.recompute == Recompute::kSelective;
  std::vector<Saving> steps;
  for (const Segment& segment :
       recompute_choices(sharded, outline.plan, is_selective ? Recomputable::kAllButProducts : Recomputable::kAll)) {
    Saving before{0, 0};
    for (size_t way = 1; way < segment.prices.size(); ++way) {
      Saving own{static_cast<double>(segment.prices[0].bytes - segment.prices[way].bytes), 0};
      for (const int node : segment.nodes[way]) own.seconds += node_seconds[node];
      own.seconds = std::max(own.seconds, before.seconds);
      steps.push_back({own.bytes - before.bytes, own.seconds - before.seconds});
      before = own;
    }
  }
  std::ranges::sort(steps, {}, [](const Saving& step) { return step.seconds / step.bytes; });
  for (const Saving& step : steps)
    savings_.push_back({savings_.back().bytes + step.bytes, savings_.back().seconds + step.seconds});
}

double Sketch::seconds_to_free(double bytes) const {
  const auto enough = std::ranges::lower_bound(savings_, bytes, {}, &Saving::bytes);
  return (enough == savings_.end() ? savings_.back() : *enough).seconds * each_row_ / one_row_;
}

double Sketch::heaviest_share(const std::vector<int>& rank_of_stage) const {
  const int ranks = std::ranges::max(rank_of_stage) + 1;
  if (count_of(rank_of_stage) > layers()) return 1.0 / ranks;
  const Cuts cuts = balanced_cuts(layer_ticks_, count_of(rank_of_stage));
  std::vector<int64_t> loads(ranks);
  for (size_t stage = 0; stage < rank_of_stage.size(); ++stage) {
    loads[rank_of_stage[stage]] +=
        std::accumulate(layer_ticks_.begin() + cuts[stage], layer_ticks_.begin() + cuts[stage + 1], int64_t{0});
  }
  return static_cast<double>(std::ranges::max(loads)) / 1e12;
}

}  // namespace weft
