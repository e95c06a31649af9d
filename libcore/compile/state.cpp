#include "compile/state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "memory/chunking.hpp"
#include "optimizer/optimizer.hpp"

namespace weft {
namespace {

void add_chunk_buffers(const ChunkPlan& wanted, const TensorType& whole, const Optimizer* optimizer,
                       PipelineRank& pp_rank) {
  Chunk& chunk = pp_rank.chunks.back();
  const int64_t part = whole.elements() / chunk.shards;
  const auto add = [&](std::string_view name, Pool pool, DType dtype, int64_t elements) {
    return pp_rank.add_buffer(fmt::format("{}.{}", name, pp_rank.chunks.size() - 1), pool, {dtype, {elements}});
  };
  const auto home = [&](Offload from) { return wanted.offload >= from ? Pool::kStore : Pool::kState; };

  chunk.whole_weights =
      add("weights", wanted.pools_weights ? Pool::kWeightBlocks : Pool::kState, whole.dtype, whole.elements());
  chunk.weight = wanted.pools_weights ? add("own_weights", home(Offload::kAll), whole.dtype, part)
                                      : chunk.own_part(chunk.whole_weights);
  const Parameter& any = pp_rank.parameters.back().parameter;
  if (optimizer == nullptr || any.is_of_base) return;
  chunk.master =
      whole.dtype == DType::kF32 ? chunk.weight : add("masters", home(Offload::kOptimizer), DType::kF32, part);
  if (any.is_frozen) return;
  chunk.whole_gradients =
      add("gradients", wanted.pools_gradients ? Pool::kGradientBlocks : Pool::kState, DType::kF32, whole.elements());
  chunk.gradient = wanted.pools_gradients ? add("own_gradients", home(Offload::kAll), DType::kF32, part)
                                          : chunk.own_part(chunk.whole_gradients);
  for (const Operand& gradients : {chunk.whole_gradients, chunk.gradient}) {
    if (pp_rank.pool_of(gradients) == Pool::kState) pp_rank.buffers[gradients.buffer].order = -1;
  }
  for (const std::string& slot : optimizer->rule_for(any).slots())
    chunk.slots.emplace_back(slot, add(slot, home(Offload::kOptimizer), DType::kF32, part));
}

/// Closes up the group's parameters from where its first starts. The padding of all of them then comes last.
void close_up(const WeightGroup& group, const std::map<int, int>& shard_of, PipelineRank& pp_rank) {
  const ParameterShard& lead = pp_rank.parameters[shard_of.at(group.parameters.front())];
  const int64_t rows = product_of(std::span(lead.weight.type.shape).first(group.row_dims));
  int64_t stride = 0;
  for (const int index : group.parameters)
    stride += pp_rank.parameters[shard_of.at(index)].weight.type.elements() / rows;
  for (int64_t first = lead.first; const int index : group.parameters) {
    ParameterShard& shard = pp_rank.parameters[shard_of.at(index)];
    const int64_t width = shard.weight.type.elements() / rows;
    for (Operand* operand : {&shard.weight, &shard.gradient}) {
      operand->offset = first * size_of(operand->type.dtype);
      if (group.row_dims > 0) operand->pitch = {width, stride};
    }
    shard.first = std::exchange(first, first + width);
  }
}

}  // namespace

std::map<int, int> lay_out_state(const Graph& graph, const Plan& plan, int rank, PipelineRank& pp_rank) {
  const StatePlan& state = plan.state.at(rank);
  int64_t sums = 1;
  for (const Total& total : graph.totals) sums += graph.values[total.value].type.elements();
  pp_rank.totals = pp_rank.add_buffer("totals", Pool::kState, {DType::kF64, {sums}});
  pp_rank.buffers.back().order = 1;  // after all that a job's programs share
  pp_rank.weight_blocks = state.weight_blocks;
  pp_rank.gradient_blocks = state.gradient_blocks;
  std::vector<DType> dtypes(graph.parameters.size());
  for (const Value& value : graph.values) {
    if (value.source == Source::kParameter) dtypes[value.index] = value.type.dtype;
  }
  std::map<int, int> shard_of;
  for (const ChunkPlan& wanted : state.chunks) {
    Chunk& chunk = pp_rank.chunks.emplace_back(Chunk{{}, wanted.shards, wanted.stride});
    const bool is_home = wanted.pp_ranks.empty() || wanted.pp_ranks.front() == rank;
    int64_t elements = 0;
    for (const int index : wanted.parameters) {
      chunk.parameters.push_back(shard_of[index] = count_of(pp_rank.parameters));
      pp_rank.parameters.push_back({graph.parameters[index], is_home, count_of(pp_rank.chunks) - 1, elements});
      elements += room_of(graph, plan, index);
    }
    add_chunk_buffers(wanted,
                      {dtypes[wanted.parameters.front()], {round_up(elements, kParameterAlignment * chunk.shards)}},
                      plan.optimizer.get(), pp_rank);
    for (const int index : wanted.parameters) {
      ParameterShard& shard = pp_rank.parameters[shard_of[index]];
      const ShardSpec& spec = plan.parameter_specs[index];
      const Shape shape = local_shape(shard.parameter.shape(), spec, plan.mesh);
      shard.weight = chunk.whole_weights.view(shard.first, shape, spec);
      if (chunk.whole_gradients.present()) shard.gradient = chunk.whole_gradients.view(shard.first, shape, spec);
    }
  }
  for (const WeightGroup& group : state.groups) close_up(group, shard_of, pp_rank);
  return shard_of;
}

}  // namespace weft
