#include "memory/recompute.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "graph/ops/reshard.hpp"
#include "target/unit_costs.hpp"

namespace weft {
namespace {

/// A layer of the families has a few hundred. One with more gets the leanest and the first of the others.
constexpr int kMostSetsTried = 1 << 13;

/// Goes through a segment's nodes from the last to the first. One whose output is needed is either recomputed, so that
/// its inputs are needed instead, or not, so that the output is saved.
class ChoiceFinder {
 public:
  ChoiceFinder(const Graph& graph, const Plan& plan, Recomputable allowed, const std::vector<int>& nodes) {
    for (const int index : nodes) {
      const Node& node = graph.nodes[index];
      Candidate own{index};
      for (const ValueId id : node.inputs) {
        if (graph.values[id].source == Source::kNode) own.inputs.push_back(number(graph, plan.mesh, id));
      }
      if (node.phase != Phase::kForward) {
        readers_.insert(readers_.end(), own.inputs.begin(), own.inputs.end());
        continue;
      }
      for (const ValueId id : node.outputs) own.outputs.push_back(number(graph, plan.mesh, id));
      double seconds = op_seconds(*node.op, local_types(graph, plan.mesh, node.inputs),
                                  local_types(graph, plan.mesh, node.outputs), plan.target);
      if (const auto* reshard = dynamic_cast<const Reshard*>(node.op.get())) seconds += reshard->step.seconds;
      own.time = std::max<int64_t>(1, std::llround(std::min(seconds * 1e12, 1e14)));
      own.is_allowed = allowed == Recomputable::kAll || !node.op->multiplies_matrices();
      candidates_.push_back(std::move(own));
    }
  }

  /// Values that the backward pass makes count too, but alike in every choice, and the leanest's bytes are taken off.
  Segment find(int stage) && {
    needs_.resize(bytes_.size());
    const Price none{0, need(readers_, 1)};
    prices_ = {none};
    sets_ = {{}};
    choose(count_of(candidates_) - 1, none);
    Segment segment{stage};
    const std::vector<int> kept = unbeaten(prices_);
    for (const int index : kept) {
      segment.prices.push_back({prices_[index].time, prices_[index].bytes - prices_[kept.back()].bytes});
      segment.nodes.push_back(sets_[index]);
    }
    return segment;
  }

 private:
  struct Candidate {
    int node;
    std::vector<int> inputs = {}, outputs = {};
    int64_t time = 0;
    bool is_allowed = false;
  };

  int number(const Graph& graph, const Mesh& mesh, ValueId id) {
    const auto [entry, is_new] = numbers_.try_emplace(id, count_of(bytes_));
    if (is_new) bytes_.push_back(local_types(graph, mesh, {id}).front().bytes());
    return entry->second;
  }

  /// Returns the bytes of the values that were not needed before.
  int64_t need(const std::vector<int>& values, int change) {
    int64_t added = 0;
    for (const int value : values)
      added += std::exchange(needs_[value], needs_[value] + change) == 0 ? bytes_[value] : 0;
    return added;
  }

  void choose(int last, const Price& so_far) {
    for (int at = last; at >= 0 && count_of(prices_) < kMostSetsTried; --at) {
      const Candidate& own = candidates_[at];
      int64_t freed = 0;
      for (const int value : own.outputs) freed += needs_[value] > 0 ? bytes_[value] : 0;
      if (freed == 0 || !own.is_allowed) continue;
      taken_.push_back(own.node);
      prices_.push_back({so_far.time + own.time, so_far.bytes - freed + need(own.inputs, 1)});
      sets_.push_back(taken_);
      choose(at - 1, Price(prices_.back()));
      need(own.inputs, -1);
      taken_.pop_back();
    }
  }

  std::vector<Candidate> candidates_;
  std::vector<int> readers_;  ///< a value for each read by the backward pass
  std::map<ValueId, int> numbers_;
  std::vector<int64_t> bytes_;
  std::vector<int> needs_;
  std::vector<int> taken_;
  std::vector<Price> prices_;
  std::vector<std::vector<int>> sets_;
};

}  // namespace

std::pair<int, int> segment_of(const Graph& graph, const Plan& plan, const Node& node) {
  return {plan.stage_of(node), graph.layer_of_unit[node.unit]};
}

std::vector<Segment> recompute_choices(const Graph& sharded, const Plan& plan, Recomputable allowed) {
  std::map<std::pair<int, int>, std::vector<int>> nodes;
  for (int index = 0; index < count_of(sharded.nodes); ++index)
    nodes[segment_of(sharded, plan, sharded.nodes[index])].push_back(index);
  std::vector<Segment> segments;
  segments.reserve(nodes.size());
  for (const auto& [key, own] : nodes) segments.push_back(ChoiceFinder(sharded, plan, allowed, own).find(key.first));
  return segments;
}

std::vector<int64_t> saved_bytes_by_rank(const Graph& sharded, const Plan& plan) {
  std::vector<bool> is_uncounted(sharded.values.size());
  std::vector<int64_t> bytes(plan.mesh.size(kPipelineAxis));
  for (const Node& node : sharded.nodes) {
    for (const ValueId id : node.phase == Phase::kForward ? node.outputs : node.inputs) {
      if (is_uncounted[id]) bytes[plan.rank_of(node)] += local_types(sharded, plan.mesh, {id}).front().bytes();
      is_uncounted[id] = node.phase == Phase::kForward;
    }
  }
  return bytes;
}

}  // namespace weft
