#include "memory/chunking.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/error.hpp"
#include "memory/weight_groups.hpp"
#include "optimizer/optimizer.hpp"

namespace weft {
namespace {

/// What the graph does with one parameter.
struct Usage {
  std::set<int> ranks;
  std::set<int> units;
  int first_reader = INT_MAX;
  int stage = 0;  ///< of that reader
  std::optional<Axes> partial;
  DType dtype = DType::kF32;
  int kind = 0;  ///< parameters of one kind are reduced, counted and stepped alike
  /// Whether its rule needs whole matrices. It then has a chunk to itself, so that the layers' chunks are alike.
  bool is_solitary = false;
  /// Whether several uses must agree on it: on several ranks, or as terms of one gradient.
  bool is_shared = false;
  /// What lies in a chunk as one: the parameter's WeightGroup if it is the first there, none if it is a later one.
  std::vector<int> members;
};

std::vector<Usage> usages_of(const Graph& graph, const Plan& plan) {
  std::vector<Usage> usages(graph.parameters.size());
  for (const Value& value : graph.values) {
    if (value.source == Source::kParameter) usages[value.index].dtype = value.type.dtype;
  }
  for (int index = count_of(graph.nodes) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : node.reads()) {
      if (graph.values[id].source != Source::kParameter) continue;
      Usage& usage = usages[graph.values[id].index];
      usage.ranks.insert(plan.rank_of(node));
      usage.units.insert(node.unit);
      usage.first_reader = index;
      usage.stage = plan.stage_of(node);
    }
  }
  for (const GradientTerm& term : graph.gradients) {
    const ShardSpec& spec = graph.values[term.value].spec;
    std::optional<Axes>& partial = usages[term.parameter].partial;
    if (spec.dims != plan.parameter_specs[term.parameter].dims || partial.value_or(spec.partial) != spec.partial)
      fail("the terms of {}'s gradient are sharded differently", graph.parameters[term.parameter].name);
    partial = spec.partial;
  }
  std::map<std::tuple<bool, bool, bool, bool, bool, std::vector<std::string>, Axes, std::optional<Axes>>,
           std::vector<int>>
      kinds;
  for (int index = 0; index < count_of(usages); ++index) {
    Usage& usage = usages[index];
    if (usage.ranks.empty()) usage.ranks = {plan.schedule.rank_of_stage.back()};  // it is still loaded and saved
    usage.members = {index};
    Axes splitting = plan.parameter_specs[index].splitting_axes();
    std::ranges::sort(splitting);
    const Parameter& parameter = graph.parameters[index];
    const UpdateRule* rule = plan.optimizer && !parameter.is_frozen ? &plan.optimizer->rule_for(parameter) : nullptr;
    usage.is_solitary = rule != nullptr && as_matrix_rule(*rule) != nullptr;
    usage.is_shared = parameter.is_of_base ? usage.ranks.size() > 1 : usage.units.size() > 1;
    kinds[{parameter.is_state, parameter.is_of_base, parameter.is_frozen, parameter.decays(), parameter.is_fp8,
           rule != nullptr ? rule->slots() : std::vector<std::string>(), splitting, usage.partial}]
        .push_back(index);
  }
  for (int kind = 0; const auto& [key, members] : kinds) {
    for (const int index : members) usages[index].kind = kind;
    ++kind;
  }
  return usages;
}

/// Chunks the parameters of one pipeline rank.
class RankChunker {
 public:
  RankChunker(const Graph& graph, const Plan& plan, const StateOptions& options, const std::vector<Usage>& usages,
              int rank)
      : graph_(graph), plan_(plan), options_(options), usages_(usages), rank_(rank) {}

  StatePlan run() && {
    set_private_apart();
    choose_offload();
    ChunkSearch search = options_.search;
    if (!options_.pool_bytes.empty()) search.pool_bytes = options_.pool_bytes.at(rank_);
    const Packing packing = search_chunks(problem(), search);
    StatePlan state{std::move(private_), packing.blocks[kWeightPool], packing.blocks[kGradientPool]};
    for (const std::vector<int>& group : packing.groups) {
      ChunkPlan& chunk = state.chunks.emplace_back(public_[group.front()]);
      chunk.parameters.clear();
      for (const int item : group) std::ranges::copy(public_[item].parameters, std::back_inserter(chunk.parameters));
    }
    const auto chunks = [&](bool ChunkPlan::* pools) {
      return static_cast<int>(std::ranges::count(state.chunks, true, pools));
    };
    state.weight_blocks = std::min(state.weight_blocks, chunks(&ChunkPlan::pools_weights));
    state.gradient_blocks = std::min(state.gradient_blocks, chunks(&ChunkPlan::pools_gradients));
    return state;
  }

 private:
  [[nodiscard]] int64_t room(const std::vector<int>& parameters) const {
    int64_t sum = 0;
    for (const int index : parameters) sum += room_of(graph_, plan_, index);
    return sum;
  }

  [[nodiscard]] bool holds_state(const ChunkPlan& chunk) const {
    return graph_.parameters[chunk.parameters.front()].is_state;
  }

  [[nodiscard]] ChunkPlan chunk_of(std::vector<int> parameters, bool is_private) const {
    const int index = parameters.front();
    const Usage& usage = usages_[index];
    ChunkPlan chunk{std::move(parameters), usage.partial.value_or(Axes{})};
    chunk.is_private = is_private;
    if (usage.ranks.size() > 1) chunk.pp_ranks.assign(usage.ranks.begin(), usage.ranks.end());
    const Axes spreading =
        plan_.parameter_specs[index].uses_any(plan_.mesh.expert_axes()) ? plan_.mesh.expert_axes() : Axes{};
    chunk.stride = plan_.mesh.size(spreading);
    if (options_.zero == 0 || holds_state(chunk)) return chunk;
    const Axes sharers = without(plan_.mesh.zero_axes(), spreading);
    // Sharding a frozen parameter saves only its master, or its whole weight where that can leave.
    const bool is_worth_sharding =
        graph_.parameters[index].is_frozen && !plan_.parameter_specs[index].uses_any(sharers) &&
        ((usage.dtype != DType::kF32 && !graph_.parameters[index].is_of_base) || (options_.zero == 3 && !is_private));
    if (contains_any(chunk.partial, sharers) || is_worth_sharding)
      chunk.shards = plan_.zero_group / std::gcd(plan_.zero_group, chunk.stride);
    return chunk;
  }

  /// Shared parameters come first, in one order on all ranks, which their sums across ranks then have. A small kind,
  /// such as that of the norms' weights, is needed all through a pass, and would waste a block.
  void set_private_apart() {
    std::vector<int> unshared;
    std::map<int, std::vector<int>> kinds;
    int64_t largest = 0;
    for (int index = 0; index < count_of(usages_); ++index) {
      const Usage& usage = usages_[index];
      if (!usage.ranks.contains(rank_) || usage.members.empty()) continue;
      if (usage.is_shared) {
        private_.push_back(chunk_of({index}, true));
        continue;
      }
      unshared.push_back(index);
      std::ranges::copy(usage.members, std::back_inserter(kinds[usage.kind]));
      largest = std::max(largest, room(usage.members));
    }
    for (const auto& [kind, members] : kinds) {
      const bool is_state = graph_.parameters[members.front()].is_state;
      if (!is_state && (room(members) >= largest || usages_[members.front()].is_solitary)) continue;
      private_.push_back(chunk_of(members, true));
      std::erase_if(unshared, [&, own = kind](int index) { return usages_[index].kind == own; });
    }
    std::ranges::stable_sort(unshared, {}, [&](int index) { return usages_[index].first_reader; });
    for (const int index : unshared) public_.push_back(chunk_of(usages_[index].members, false));
  }

  void choose_offload() {
    const int level = options_.offload.empty() ? 0 : options_.offload.at(rank_);
    const auto offload = [&](std::initializer_list<std::vector<ChunkPlan>*> lists, int share, Offload how) {
      int64_t total = 0;
      for (const auto* chunks : lists) {
        for (const ChunkPlan& chunk : *chunks) total += room(chunk.parameters);
      }
      int64_t left = total * std::clamp(share, 0, kOptimizerOffloaded) / kOptimizerOffloaded;
      for (auto* chunks : lists) {
        for (ChunkPlan& chunk : *chunks) {
          if (!chunk.pp_ranks.empty() || holds_state(chunk) || room(chunk.parameters) > left) continue;
          chunk.offload = how;
          left -= room(chunk.parameters);
        }
      }
    };
    offload({&private_, &public_}, level, Offload::kOptimizer);
    offload({&public_}, level - kOptimizerOffloaded, Offload::kAll);
    // A host and a GPU round differently, so a tied weight's replicas must all be stepped by the same one.
    for (ChunkPlan& chunk : private_) {
      for (const int rank : options_.offload.empty() ? std::vector<int>{} : chunk.pp_ranks) {
        if (options_.offload.at(rank) >= kOptimizerOffloaded && !holds_state(chunk))
          chunk.offload = Offload::kOptimizer;
      }
    }
    for (ChunkPlan& chunk : public_) {
      const auto leaves_from = [&](int zero) {
        return chunk.offload == Offload::kAll || (chunk.shards > 1 && options_.zero >= zero);
      };
      chunk.pools_weights = leaves_from(3);
      chunk.pools_gradients = leaves_from(2) && !graph_.parameters[chunk.parameters.front()].is_frozen;
    }
  }

  [[nodiscard]] ChunkProblem problem() const {
    ChunkProblem problem{{}, {}, {}, kParameterAlignment * plan_.zero_group};
    std::map<std::tuple<int, int, Offload, int>, int> kinds;
    std::map<int, int> item_of;
    for (const ChunkPlan& own : public_) {
      const int index = own.parameters.front();
      const Usage& usage = usages_[index];
      const std::tuple key(usage.kind, usage.stage, own.offload, usage.is_solitary ? index : kNone);
      const int kind = kinds.try_emplace(key, kinds.size()).first->second;
      for (const int member : own.parameters) item_of[member] = count_of(problem.items);
      problem.items.push_back({room(own.parameters), kind, {own.pools_weights, own.pools_gradients}});
      problem.element_bytes[kWeightPool] = size_of(usage.dtype);
    }
    add_passes(item_of, problem);
    return problem;
  }

  void add_passes(const std::map<int, int>& item_of, ChunkProblem& problem) const {
    std::map<ValueId, int> gradient_of;
    for (const GradientTerm& term : graph_.gradients) gradient_of[term.value] = term.parameter;
    std::map<std::pair<int, Phase>, int> passes;
    const auto pass_of = [&](int stage, Phase phase) {
      const int pass = passes.try_emplace({stage, phase}, passes.size()).first->second;
      problem.passes.resize(passes.size());
      return pass;
    };
    for (const Node& node : graph_.nodes) {
      if (plan_.rank_of(node) != rank_) continue;
      ByPool<std::vector<int>> items;
      const auto add = [&](size_t pool, int parameter) {
        if (item_of.contains(parameter)) items.at(pool).push_back(item_of.at(parameter));
      };
      for (const ValueId id : node.reads()) {
        if (graph_.values[id].source == Source::kParameter) add(kWeightPool, graph_.values[id].index);
      }
      for (const ValueId id : node.outputs) {
        if (gradient_of.contains(id)) add(kGradientPool, gradient_of.at(id));
      }
      const int pass = pass_of(plan_.stage_of(node), node.phase);
      for (const size_t pool : {kWeightPool, kGradientPool}) {
        if (!items.at(pool).empty()) problem.passes[pass].at(pool).push_back(std::move(items.at(pool)));
      }
    }
    for (const Action& pass : plan_.schedule.passes.at(rank_)) {
      const Phase later = pass.kind == ActionKind::kWeights ? Phase::kWeights : Phase::kBackward;
      problem.order.push_back(pass_of(pass.stage, pass.kind == ActionKind::kForward ? Phase::kForward : later));
    }
  }

  const Graph& graph_;
  const Plan& plan_;
  const StateOptions& options_;
  const std::vector<Usage>& usages_;
  int rank_;
  std::vector<ChunkPlan> private_;
  std::vector<ChunkPlan> public_;  ///< with one parameter or WeightGroup each, in order of first use
};

}  // namespace

int64_t room_of(const Graph& graph, const Plan& plan, int parameter) {
  const int64_t whole = product_of(graph.parameters[parameter].shape());
  return round_up(whole / plan.mesh.size(plan.parameter_specs[parameter].splitting_axes()), kParameterAlignment);
}

std::vector<StatePlan> plan_state(const Graph& fused, const Plan& plan, const StateOptions& options) {
  std::vector<Usage> usages = usages_of(fused, plan);
  std::vector<WeightGroup> groups =
      find_weight_groups(fused, plan, [&](int index) { return usages[index].is_shared ? kNone : usages[index].kind; });
  for (const WeightGroup& group : groups) {
    for (const int index : group.parameters) usages[index].members.clear();
    usages[group.parameters.front()].members = group.parameters;
  }
  std::vector<StatePlan> states;
  states.reserve(plan.mesh.size(kPipelineAxis));
  for (int rank = 0; rank < plan.mesh.size(kPipelineAxis); ++rank)
    states.push_back(RankChunker(fused, plan, options, usages, rank).run());
  for (WeightGroup& group : groups)
    states[*usages[group.parameters.front()].ranks.begin()].groups.push_back(std::move(group));
  return states;
}

}  // namespace weft
