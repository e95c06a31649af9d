#include <algorithm>

#include "base/error.hpp"
#include "compile/lower_reshard.hpp"
#include "compile/padding.hpp"
#include "compile/passes/passes.hpp"
#include "compile/state.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/relay.hpp"
#include "graph/ops/reshard.hpp"
#include "model/mixing.hpp"

namespace weft {
namespace {

/// Later pools live longer, or serve as well as the earlier ones.
Pool pool_between(Phase maker, Phase reader, bool is_sent) {
  if (is_sent) return maker == Phase::kForward ? Pool::kForwardOut : Pool::kBackwardOut;
  if (maker == reader) return Pool::kScratch;
  if (maker == Phase::kBackward) return Pool::kDeferred;
  return reader == Phase::kBackward ? Pool::kSaved : Pool::kSavedForWeights;
}

/// Where each value is made and read, over the whole graph.
struct Usage {
  Usage(const Graph& graph, const Plan& plan)
      : producer(graph.producers()),
        last_reader(graph.values.size(), kNone),
        pool(graph.values.size(), Pool::kScratch),
        is_of_source(values_of_source(graph)) {
    for (int index = 0; index < count_of(graph.nodes); ++index) {
      const Node& reader = graph.nodes[index];
      for (const ValueId id : reader.reads()) {
        last_reader[id] = index;
        if (producer[id] == kNone) continue;
        const Node& maker = graph.nodes[producer[id]];
        const int distance = plan.stage_of(reader) - plan.stage_of(maker);
        if (distance != 0 && distance != (maker.phase == Phase::kForward ? 1 : -1)) {
          fail("%{} would have to pass over a stage, from {} to {}", id, graph.layer_of(maker), graph.layer_of(reader));
        }
        pool[id] = std::max(pool[id], pool_between(maker.phase, reader.phase, distance != 0));
      }
    }
    for (const GradientTerm& term : graph.gradients) gradient_of[term.value] = term.parameter;
  }

  std::vector<int> producer;
  std::vector<int> last_reader;
  std::vector<Pool> pool;  ///< on the stage that makes the value
  std::vector<bool> is_of_source;
  std::map<ValueId, int> gradient_of;
};

/// Lowers the nodes of one pipeline rank.
class RankCutter {
 public:
  RankCutter(const Graph& graph, const Usage& usage, std::map<int, int> shard_of, Program& program,
             PipelineRank& pp_rank)
      : graph_(graph), usage_(usage), shard_of_(std::move(shard_of)), program_(program), pp_rank_(pp_rank) {}

  void lower(int index, int stage) {
    owner_ = pp_rank_.owner_of(stage);
    Stage& own = pp_rank_.stages[owner_];
    const Node& node = graph_.nodes[index];
    InstructionList& list = *std::array{&own.forward, &own.backward, &own.weights}.at(static_cast<size_t>(node.phase));
    if (node.op->name() == Relay::kName) {
      const Operand input = read(node.inputs[0]);
      return list.push_back(plain_copy(input, write(node.outputs[0], kNone, index)));
    }
    const auto* reshard = dynamic_cast<const Reshard*>(node.op.get());
    if (reshard == nullptr) return list.push_back(lower_compute(index));
    const bool is_in_place = reshard->step.collective == CollectiveKind::kAllReduce;
    const Operand input = read(node.inputs[0]);
    const Operand output = write(node.outputs[0], is_in_place ? node.inputs[0] : kNone, index);
    for (Instruction& instruction : lower_reshard(reshard->step, input, output, program_, pp_rank_)) {
      if (auto* collective = std::get_if<Collective>(&instruction)) {
        collective->layer = graph_.layer_of(node);
        if (program_.padding.trims) collective->tokens = token_factors(graph_, node, usage_.is_of_source);
      }
      list.push_back(std::move(instruction));
    }
  }

 private:
  Instruction lower_compute(int index) {
    const Node& node = graph_.nodes[index];
    Compute compute{node.op, {}, {}};
    if (program_.padding.trims) compute.tokens = token_factors(graph_, node, usage_.is_of_source);
    for (const ValueId id : node.inputs) compute.inputs.push_back(read(id));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (const Operand total = running_total(node.outputs[i]); total.present()) {
        if (node.addends[i] != kNone) fail("{} cannot add to a running total and to another value", node.op->name());
        compute.outputs.push_back(total);
        compute.addends.push_back(total);
        continue;
      }
      const ValueId addend = node.addends[i];
      compute.addends.push_back(addend == kNone ? Operand{} : read(addend));
      const int spent = node.op->overwrites(static_cast<int>(i));
      compute.outputs.push_back(write(node.outputs[i], spent >= 0 ? node.inputs[spent] : addend, index));
    }
    return compute;
  }

  /// Gradients and totals are added, by the kernels that compute them, to sums that last the whole step.
  [[nodiscard]] Operand running_total(ValueId id) const {
    if (usage_.gradient_of.contains(id)) return pp_rank_.parameters[shard_of_.at(usage_.gradient_of.at(id))].gradient;
    const auto total = std::ranges::find(graph_.totals, id, &Total::value);
    return total == graph_.totals.end() ? Operand{} : pp_rank_.total(program_.totals[total - graph_.totals.begin()]);
  }

  /// A rank's stages share what is given, but each has its own copy of what is computed.
  [[nodiscard]] std::pair<ValueId, int> key_of(ValueId id) const {
    return {id, graph_.values[id].source == Source::kNode ? owner_ : 0};
  }

  Operand new_buffer(ValueId id, std::string name, Pool pool) {
    const Value& value = graph_.values[id];
    const TensorType local{value.type.dtype, local_shape(value.type.shape, value.spec, program_.mesh)};
    const Operand operand = pp_rank_.add_buffer(std::move(name), pool, local, value.spec);
    if (pool != Pool::kState) pp_rank_.buffers.back().order = id;
    pp_rank_.buffers.back().owner = owner_;
    return operands_[key_of(id)] = operand;
  }

  Operand read(ValueId id) {
    if (operands_.contains(key_of(id))) return operands_.at(key_of(id));
    const Value& value = graph_.values[id];
    if (value.source == Source::kParameter) return pp_rank_.parameters[shard_of_.at(value.index)].weight;
    if (value.source == Source::kConstant) {
      const Constant& constant = graph_.constants[value.index];
      return pp_rank_.constants.emplace_back(constant, new_buffer(id, constant.name, Pool::kState)).second;
    }
    if (value.source == Source::kBatch) {
      const BatchInput& input = graph_.inputs[value.index].first;
      return pp_rank_.inputs.emplace_back(input, new_buffer(id, std::string(input.name), Pool::kBatch)).second;
    }
    // Computed, but not here: it arrives in a message.
    return new_buffer(id, fmt::format("%{}", id),
                      usage_.pool[id] == Pool::kForwardOut ? Pool::kForwardIn : Pool::kBackwardIn);
  }

  /// The output takes over `spent`'s buffer where nothing else needs that value.
  Operand write(ValueId id, ValueId spent, int node) {
    const std::string name = fmt::format("%{}", id);
    if (id == graph_.result) return pp_rank_.logits = new_buffer(id, name, Pool::kSaved);
    const bool reusable = spent != kNone && usage_.last_reader[spent] == node &&
                          std::ranges::count(graph_.nodes[node].reads(), spent) == 1 &&
                          pp_rank_.buffers[read(spent).buffer].pool == Pool::kScratch;
    if (!reusable) return new_buffer(id, name, usage_.pool[id]);
    Operand operand = read(spent);
    operand.spec = graph_.values[id].spec;
    pp_rank_.buffers[operand.buffer] = {name, usage_.pool[id], operand.type.bytes(), 0, id, owner_};
    return operands_[key_of(id)] = operand;
  }

  const Graph& graph_;
  const Usage& usage_;
  std::map<int, int> shard_of_;
  Program& program_;
  PipelineRank& pp_rank_;
  int owner_ = 0;
  std::map<std::pair<ValueId, int>, Operand> operands_;
};

/// Whether several ranks compute the very same result of such an op. They must get the same bits, or their replicas of
/// the weights would drift.
bool is_repeated(std::string_view op, const Graph& graph, const Mesh& mesh) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (node.op->name() != op) return false;
    const ShardSpec& spec = graph.values[node.outputs[0]].spec;
    return std::ranges::any_of(mesh.stage_axes(), [&](int axis) { return !spec.uses(axis); });
  });
}

}  // namespace

Program cut_stages(const Graph& graph, const Plan& plan) {
  Program program{plan.mesh, plan.target, plan.micro_batch, plan.schedule.microbatches, !graph.gradients.empty()};
  program.splits_backward = plan.schedule.has(ActionKind::kWeights);
  program.rank_of_stage = plan.schedule.rank_of_stage;
  program.zero_group = plan.zero_group;
  program.rejected_start = plan.rejected_start;
  program.padding = padding_rules(graph, plan);
  for (int64_t first = 1; const Total& total : graph.totals) {
    const Value& value = graph.values[total.value];
    program.totals.push_back({total.name, plan.mesh.size(without(plan.mesh.stage_axes(), value.spec.partial)),
                              value.type.shape, std::exchange(first, first + value.type.elements())});
  }
  program.target.deterministic = plan.target.deterministic || is_repeated(AttentionGrad::kName, graph, plan.mesh);
  program.target.repeats_products =
      is_repeated(Product::kName, graph, plan.mesh) || is_repeated(HeadLoss::kName, graph, plan.mesh);
  program.pp_ranks.resize(plan.mesh.size(kPipelineAxis));
  for (int index = 0; index < plan.stages(); ++index) {
    program.pp_ranks.at(program.rank_of_stage[index])
        .stages.push_back({index, layers_of_stage(plan, graph, index), {}, {}, {}});
  }

  const Usage usage(graph, plan);
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    PipelineRank& pp_rank = program.pp_ranks[index];
    RankCutter cutter(graph, usage, lay_out_state(graph, plan, index, pp_rank), program, pp_rank);
    for (int node = 0; node < count_of(graph.nodes); ++node) {
      if (plan.rank_of(graph.nodes[node]) == index) cutter.lower(node, plan.stage_of(graph.nodes[node]));
    }
  }
  return program;
}

}  // namespace weft
