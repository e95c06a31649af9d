#include "search/sketch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/grouped.hpp"
#include "graph/ops/reshard.hpp"
#include "memory/chunking.hpp"
#include "memory/recompute.hpp"

namespace weft {
namespace {

std::vector<double> seconds_by_node(const Graph& graph, const Plan& plan, const CostModel& costs) {
  const Mesh& mesh = plan.mesh;
  const double exposed = plan.overlaps ? 0.4 : 1;
  std::map<Axes, Reach> reaches;
  std::vector<double> seconds;
  for (const Node& node : graph.nodes) {
    Types inputs = local_types(graph, mesh, node.inputs);
    // At best, experts are spread so that each has as many rows as a dense layer.
    if (dynamic_cast<const ExpertsOp*>(node.op.get()) != nullptr)
      inputs[ExpertsOp::kFirstMatrix].shape[0] = inputs[1].shape[2];
    const auto* reshard = dynamic_cast<const Reshard*>(node.op.get());
    if (reshard == nullptr || !reshard->step.collective) {
      seconds.push_back(costs.op_seconds(*node.op, inputs, local_types(graph, mesh, node.outputs), plan.target));
      continue;
    }
    const auto [reach, is_new] = reaches.try_emplace(reshard->step.axes);
    if (is_new) reach->second = reach_of({reshard->step.axes}, mesh, 0, costs);
    seconds.push_back(exposed *
                      reach->second.seconds(*reshard->step.collective, static_cast<double>(inputs[0].bytes())));
  }
  return seconds;
}

}  // namespace

Sketch::Sketch(Job job, const ModelSpec& model, const Resources& resources, const Cluster& cluster)
    : mixture_(model.mixture) {
  const Job::Parallel asked = std::exchange(job.parallel, {});
  job.parallel.tp = asked.tp;
  job.parallel.sequence = asked.sequence;
  job.parallel.policy = asked.policy;
  job.parallel.overlap = asked.overlap;
  Resources replica = resources;
  replica.ranks = kAsFewAsNeeded;
  const CostModel costs(cluster, precision_of(job, cluster.device), resources.ranks,
                        static_cast<int>(job.train.threads.value_or(resources.threads)));
  if (model.normalises_batches) job.model.norm_group = 1;  // a row costs the same in any group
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
      const auto kind = fused.parameters[i].is_stack() ? &Elements::of_experts : &Elements::dense;
      elements_.*kind += own;
      if (fused.parameters[i].is_frozen) continue;
      trained_elements_.*kind += own;
      slot_elements_ += own * static_cast<double>(plan.optimizer->rule_for(fused.parameters[i]).slots().size());
    }
    can_share_rows_ = plan.separable_tokens > 0;
    for (const Node& node : sharded.nodes) {
      if (node.op->name() == Attention::kName) {
        key_bytes_ = static_cast<double>(2 * local_types(sharded, plan.mesh, node.inputs)[1].bytes());
        ++attention_layers_;
      }
      if (node.op->name() != Experts::kName) continue;
      const Types outputs = local_types(sharded, plan.mesh, node.outputs);
      expert_layers_.push_back(sharded.layer_of_unit[node.unit]);
      expert_inputs_ = local_types(sharded, plan.mesh, node.inputs);
      routed_bytes_ += static_cast<double>(outputs[0].bytes());
      kept_bytes_ += static_cast<double>(2 * outputs[2].bytes());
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

double Sketch::context_seconds(const Reach& ranks) const {
  return attention_layers_ * ranks.seconds(CollectiveKind::kAllGather, key_bytes_ / ranks.ranks) *
         (ranks.is_over_nccl ? 1.5 : 3);
}

double Sketch::expert_seconds(int64_t experts, double rows, const CostModel& costs) const {
  const auto picks = static_cast<int64_t>(std::ceil(static_cast<double>(expert_inputs_[1].elements()) * rows));
  TensorType matrices = expert_inputs_[ExpertsOp::kFirstMatrix];
  matrices.shape[0] = experts;
  const TensorType narrow{matrices.dtype, {picks, matrices.shape[1]}}, wide{matrices.dtype, {picks, matrices.shape[2]}};
  const TensorType bounds{DType::kI32, {1, experts + 1}}, gradients{DType::kF32, matrices.shape};
  const double forward =
      costs.op_seconds(GroupedProduct(GroupedForm::kForward, picks), {wide, matrices, bounds}, {narrow}, {});
  const double of_weights =
      costs.op_seconds(GroupedProduct(GroupedForm::kWeights, picks), {narrow, wide, bounds}, {gradients}, {}, true);
  return 3 * count_of(expert_layers_) * (2 * forward + (trained_elements_.of_experts > 0 ? of_weights : 0));
}

Sketch::Spread Sketch::spread(const Reach& ranks, Dispatch dispatch, double rows, const CostModel& costs) const {
  if (expert_layers_.empty()) return {};
  const int64_t experts = expert_inputs_[ExpertsOp::kFirstMatrix].shape[0] / ranks.ranks;
  const double slowdown = expert_seconds(experts, rows, costs) - expert_seconds(mixture_.picks, rows, costs);
  if (ranks.ranks == 1) return {slowdown, 0};
  const auto picks = static_cast<double>(mixture_.picks);
  const auto room = static_cast<double>(room_for_each_token(mixture_.experts, mixture_.picks, ranks.ranks));
  const double bytes = routed_bytes_ / count_of(expert_layers_) * rows;
  const bool gathers = resolved(dispatch, ranks.ranks, mixture_.picks) == Dispatch::kGather;
  const double one_way = gathers ? ranks.seconds(CollectiveKind::kAllGather, bytes)
                                 : ranks.seconds(CollectiveKind::kAllToAll, picks * bytes);
  return {slowdown + 4 * count_of(expert_layers_) * one_way,
          routed_bytes_ * (gathers ? ranks.ranks : room) + kept_bytes_ * (room / picks - 1)};
}

double Sketch::seconds_to_free(double bytes) const {
  const auto enough = std::ranges::lower_bound(savings_, bytes, {}, &Saving::bytes);
  return (enough == savings_.end() ? savings_.back() : *enough).seconds * each_row_ / one_row_;
}

double Sketch::round_bytes() const {
  return expert_layers_.empty()
             ? 0
             : (3 * routed_bytes_ * static_cast<double>(mixture_.picks) + kept_bytes_) / count_of(expert_layers_);
}

Sketch::Shares Sketch::heaviest_shares(const std::vector<int>& rank_of_stage) const {
  const int ranks = std::ranges::max(rank_of_stage) + 1;
  if (count_of(rank_of_stage) > layers()) return {1.0 / ranks, 1.0 / ranks};
  const Cuts cuts = balanced_cuts(layer_ticks_, count_of(rank_of_stage));
  std::vector<int64_t> loads(ranks), mixtures(ranks);
  for (size_t stage = 0; stage < rank_of_stage.size(); ++stage) {
    loads[rank_of_stage[stage]] +=
        std::accumulate(layer_ticks_.begin() + cuts[stage], layer_ticks_.begin() + cuts[stage + 1], int64_t{0});
    mixtures[rank_of_stage[stage]] += std::ranges::lower_bound(expert_layers_, cuts[stage + 1]) -
                                      std::ranges::lower_bound(expert_layers_, cuts[stage]);
  }
  return {static_cast<double>(std::ranges::max(loads)) / 1e12,
          static_cast<double>(std::ranges::max(mixtures)) / std::max(1, count_of(expert_layers_))};
}

}  // namespace weft
