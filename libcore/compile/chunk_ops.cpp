#include "compile/chunk_ops.hpp"

#include <algorithm>

#include "graph/ops/add.hpp"
#include "graph/ops/fp8.hpp"
#include "graph/ops/sum_squares.hpp"

namespace weft {
namespace {

Collective over_shards(CollectiveKind kind, const Chunk& chunk, Operand input, Operand output, Program& program) {
  const int group = program.group({{}, {}, chunk.sharers(), true});
  const char* purpose = kind == CollectiveKind::kAllGather ? "weights" : "gradients";
  return {kind, group, std::move(input), std::move(output), purpose};
}

Compute sum_into(const Operand& sum, const Operand& term) { return {std::make_shared<Add>(), {sum, term}, {sum}}; }

}  // namespace

void complete_gradients(const Chunk& chunk, const ChunkPlan& plan, const Operand& gradient, Program& program,
                        const PipelineRank& pp_rank, InstructionList& list) {
  const Mesh& mesh = program.mesh;
  Group keepers{plan.partial, plan.pp_ranks, {}, plan.pp_ranks.empty()};
  if (chunk.shards > 1) {
    keepers.axes = without(plan.partial, mesh.zero_axes());
    const int span = chunk.shards * chunk.stride;
    keepers.part = {mesh.size(mesh.zero_axes()) / span, span};
  }
  if (!keepers.is_lone())
    list.emplace_back(Collective{CollectiveKind::kAllReduce, program.group(keepers), gradient, gradient, "gradients"});
  const ParameterShard& any = pp_rank.parameters[chunk.parameters.front()];
  if (!any.is_home) return;
  const int replicas = mesh.size(without(mesh.stage_axes(), any.weight.spec.splitting_axes())) / chunk.shards;
  const Operand sum = pp_rank.squared_gradients();
  list.emplace_back(Compute{std::make_shared<SumSquares>(replicas), {gradient}, {sum}, {sum}});
}

InstructionList fetch_weights(const Chunk& chunk, Program& program, const PipelineRank& pp_rank) {
  InstructionList list;
  Operand own = chunk.weight;
  if (pp_rank.is_stored(own)) {
    own = chunk.own_part(chunk.whole_weights);
    list.emplace_back(Copy{chunk.weight, own});
  }
  if (chunk.packed.present()) {
    own = chunk.own_part(chunk.packed);
    list.emplace_back(Compute{std::make_shared<PackFp8>(), {chunk.weight}, {own}});
  }
  const Operand& whole = chunk.packed.present() ? chunk.packed : chunk.whole_weights;
  if (chunk.shards > 1) list.emplace_back(over_shards(CollectiveKind::kAllGather, chunk, own, whole, program));
  list.insert(list.end(), chunk.quantizing.begin(), chunk.quantizing.end());
  return list;
}

InstructionList clear_gradients(const Chunk& chunk, const std::vector<bool>& is_written, const Program& program,
                                const PipelineRank& pp_rank) {
  const Operand& whole = chunk.whole_gradients;
  // Where the memory has other uses, the padding between parameters does not stay zero by itself.
  const bool is_shared = holds_blocks(pp_rank.pool_of(whole)) || program.lends_gradients();
  std::vector<std::array<int64_t, 2>> ranges;
  const auto clear = [&](int64_t first, int64_t end) {
    if (first >= end) return;
    if (ranges.empty() || ranges.back()[1] < first) ranges.push_back({first, end});
    ranges.back()[1] = std::max(ranges.back()[1], end);
  };
  int64_t covered = 0;
  for (size_t place = 0; place < is_written.size(); ++place) {
    const ParameterShard& shard = pp_rank.parameters[chunk.parameters[place]];
    const int64_t end = shard.first + shard.gradient.pitch.extent(shard.gradient.type.elements());
    if (is_shared) clear(covered, shard.first);
    if (!is_written[place]) clear(shard.first, end);
    covered = std::max(covered, end);
  }
  if (is_shared) clear(covered, whole.type.elements());
  InstructionList list;
  for (const auto& [first, end] : ranges) list.emplace_back(Copy{{}, whole.view(first, {end - first})});
  return list;
}

InstructionList flush_gradients(const Chunk& chunk, const ChunkPlan& plan, Accumulation accumulation, Program& program,
                                PipelineRank& pp_rank) {
  InstructionList list;
  const Operand& whole = chunk.whole_gradients;
  const Operand own = chunk.own_part(whole);
  const bool is_stored = pp_rank.is_stored(chunk.gradient);
  const Operand& sum = is_stored ? own : chunk.gradient;
  if (chunk.shards > 1)
    list.emplace_back(
        over_shards(CollectiveKind::kReduceScatter, chunk, whole, accumulation.is_first ? sum : own, program));
  if (!accumulation.is_first && is_stored) {
    // The earlier flushes' sum comes back into room after the chunk, in its block.
    const Operand earlier = whole.view(whole.type.elements(), own.type.shape);
    pp_rank.buffers[whole.buffer].bytes = whole.type.bytes() + own.type.bytes();
    list.insert(list.end(), {Copy{chunk.gradient, earlier}, sum_into(sum, earlier)});
  } else if (!accumulation.is_first) {
    list.emplace_back(sum_into(sum, own));
  }
  if (accumulation.is_last && plan.pp_ranks.empty()) complete_gradients(chunk, plan, sum, program, pp_rank, list);
  if (is_stored) list.emplace_back(Copy{sum, chunk.gradient});
  return list;
}

}  // namespace weft
