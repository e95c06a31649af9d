#include "compile/chores.hpp"

#include <algorithm>
#include <numeric>

#include "compile/offloaded_update.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/update.hpp"

namespace weft {
namespace {

Collective over_shards(CollectiveKind kind, const Chunk& chunk, Operand input, Operand output, Program& program) {
  const int group = program.group({{}, {}, {chunk.shards, 1}, true});
  return {kind,
          group,
          std::move(input),
          std::move(output),
          {},
          "",
          kind == CollectiveKind::kAllGather ? "weights" : "gradients"};
}

Compute sum_into(const Operand& sum, const Operand& term) { return {std::make_shared<Add>(), {sum, term}, {sum}}; }

/// Completes `gradient`, a part that is already summed over the chunk's shards.
void add_completion(const Chunk& chunk, const ChunkPlan& plan, const Operand& gradient, Program& program,
                    const Stage& stage, Block& block) {
  const Mesh& mesh = program.mesh;
  Group keepers{plan.partial, plan.stages, {}, plan.stages.empty()};
  if (chunk.shards > 1) {
    keepers.axes = without(plan.partial, {mesh.axis(kDataAxis)});
    keepers.part = {mesh.size(kDataAxis) / chunk.shards, chunk.shards};
  }
  if (!keepers.is_lone())
    block.emplace_back(
        Collective{CollectiveKind::kAllReduce, program.group(keepers), gradient, gradient, {}, "", "gradients"});
  const ParameterShard& any = stage.parameters[chunk.parameters.front()];
  if (!any.is_home) return;
  const int replicas = mesh.size(without(mesh.stage_axes(), any.weight.spec.splitting_axes())) / chunk.shards;
  const Operand sum = stage.totals.view(1, {});
  block.emplace_back(Compute{std::make_shared<SumSquares>(replicas), {gradient}, {sum}, {sum}});
}

Compute adamw_of(const Chunk& chunk, const Stage& stage) {
  const bool rounds = chunk.weight.buffer != chunk.master.buffer;
  const std::vector state{chunk.master, chunk.first_moment, chunk.second_moment};
  Compute step{std::make_shared<AdamW>(stage.parameters[chunk.parameters.front()].parameter.decays(), rounds), state,
               state};
  step.inputs.insert(step.inputs.end(), {chunk.gradient, stage.totals.view(1, {})});
  if (rounds) step.outputs.push_back(chunk.weight);
  return step;
}

}  // namespace

Block fetch_weights(const Chunk& chunk, Program& program, const Stage& stage) {
  Block block;
  Operand own = chunk.weight;
  if (stage.is_stored(own)) {
    own = chunk.own_part(chunk.whole_weights);
    block.emplace_back(Copy{chunk.weight, own});
  }
  if (chunk.shards > 1)
    block.emplace_back(over_shards(CollectiveKind::kAllGather, chunk, own, chunk.whole_weights, program));
  return block;
}

Block clear_gradients(const Chunk& chunk, const std::vector<bool>& is_written, const Stage& stage) {
  const Operand& whole = chunk.whole_gradients;
  const bool is_pooled = holds_blocks(stage.pool_of(whole));
  std::vector<std::array<int64_t, 2>> ranges;
  const auto clear = [&](int64_t first, int64_t end) {
    if (first >= end) return;
    if (ranges.empty() || ranges.back()[1] < first) ranges.push_back({first, end});
    ranges.back()[1] = std::max(ranges.back()[1], end);
  };
  int64_t covered = 0;
  for (size_t place = 0; place < is_written.size(); ++place) {
    const ParameterShard& shard = stage.parameters[chunk.parameters[place]];
    const int64_t end = shard.first + shard.gradient.pitch.extent(shard.gradient.type.elements());
    if (is_pooled) clear(covered, shard.first);
    if (!is_written[place]) clear(shard.first, end);
    covered = std::max(covered, end);
  }
  if (is_pooled) clear(covered, whole.type.elements());
  Block block;
  for (const auto& [first, end] : ranges) block.emplace_back(Copy{{}, whole.view(first, {end - first})});
  return block;
}

Block flush_gradients(const Chunk& chunk, const ChunkPlan& plan, Turn turn, Program& program, Stage& stage) {
  Block block;
  const Operand& whole = chunk.whole_gradients;
  const Operand own = chunk.own_part(whole);
  const bool is_stored = stage.is_stored(chunk.gradient);
  const Operand& sum = is_stored ? own : chunk.gradient;
  if (chunk.shards > 1)
    block.emplace_back(over_shards(CollectiveKind::kReduceScatter, chunk, whole, turn.is_first ? sum : own, program));
  if (!turn.is_first && is_stored) {
    // The earlier turns' sum comes back into room after the chunk, in its block.
    const Operand earlier = whole.view(whole.type.elements(), own.type.shape);
    stage.buffers[whole.buffer].bytes = whole.type.bytes() + own.type.bytes();
    block.insert(block.end(), {Copy{chunk.gradient, earlier}, sum_into(sum, earlier)});
  } else if (!turn.is_first) {
    block.emplace_back(sum_into(sum, own));
  }
  if (turn.is_last && plan.stages.empty()) add_completion(chunk, plan, sum, program, stage, block);
  if (is_stored) block.emplace_back(Copy{sum, chunk.gradient});
  return block;
}

void add_update(const Plan& plan, int rank, Program& program) {
  Stage& stage = program.stages[rank];
  Block steps;
  std::vector<Compute> offloaded;
  for (size_t i = 0; i < stage.chunks.size() && program.has_backward; ++i) {
    const Chunk& chunk = stage.chunks[i];
    const ChunkPlan& own = plan.state[rank].chunks[i];
    if (!chunk.gradient.present()) continue;
    if (!own.stages.empty()) add_completion(chunk, own, chunk.gradient, program, stage, stage.update);
    if (own.offload == Offload::kNone) {
      steps.emplace_back(adamw_of(chunk, stage));
    } else {
      offloaded.push_back(adamw_of(chunk, stage));
    }
  }
  Group everyone{program.mesh.stage_axes()};
  if (program.stages.size() > 1) everyone.stages.resize(program.stages.size());
  std::iota(everyone.stages.begin(), everyone.stages.end(), 0);
  if (!everyone.is_lone()) {
    stage.update.emplace_back(Collective{CollectiveKind::kAllReduce,
                                         program.group(everyone),
                                         stage.totals,
                                         stage.totals,
                                         {},
                                         "",
                                         "the loss and the gradient's norm"});
  }
  std::ranges::move(steps, std::back_inserter(stage.update));
  add_offloaded_update(offloaded, plan.offloads_to_files, stage);
}

}  // namespace weft
