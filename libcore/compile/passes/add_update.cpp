#include <numeric>

#include "compile/chunk_ops.hpp"
#include "compile/offloaded_update.hpp"
#include "compile/passes/passes.hpp"
#include "compile/whole_matrices.hpp"
#include "optimizer/optimizer.hpp"

namespace weft {
namespace {

UpdateOperands update_operands(const Chunk& chunk, const PipelineRank& pp_rank) {
  return {chunk.master,
          chunk.gradient,
          transformed(chunk.slots, [](const auto& slot) { return slot.second; }),
          chunk.weight.buffer != chunk.master.buffer ? chunk.weight : Operand{},
          pp_rank.squared_gradients(),
          pp_rank.parameters[chunk.parameters.front()].parameter.decays()};
}

void sum_totals(Program& program, PipelineRank& pp_rank) {
  Group everyone{program.mesh.stage_axes()};
  if (program.pp_ranks.size() > 1) everyone.pp_ranks.resize(program.pp_ranks.size());
  std::iota(everyone.pp_ranks.begin(), everyone.pp_ranks.end(), 0);
  if (everyone.is_lone()) return;
  pp_rank.update.emplace_back(Collective{CollectiveKind::kAllReduce, program.group(everyone), pp_rank.totals,
                                         pp_rank.totals, "the loss and the gradient's norm"});
}

void update_state(const Program& program, PipelineRank& pp_rank) {
  for (const ParameterShard& shard : pp_rank.parameters) {
    const auto& [op, name] = shard.parameter.update;
    if (op == nullptr) continue;
    const Operand total = pp_rank.total(*std::ranges::find(program.totals, name, &ProgramTotal::name));
    pp_rank.update.emplace_back(Compute{op, {shard.weight, total, pp_rank.squared_gradients()}, {shard.weight}});
  }
}

/// `trained` lists the chunks that have gradients.
void step_chunks(const std::vector<int>& trained, const StatePlan& state, const Plan& plan, Program& program,
                 PipelineRank& pp_rank) {
  const auto rule_of = [&](int chunk) -> const UpdateRule& {
    return plan.optimizer->rule_for(pp_rank.parameters[pp_rank.chunks[chunk].parameters.front()].parameter);
  };
  int64_t offloaded_elements = 0;
  for (const int chunk : trained) {
    if (state.chunks[chunk].offload != Offload::kNone)
      offloaded_elements += pp_rank.chunks[chunk].gradient.type.elements();
  }
  OffloadedUpdate offloaded(pp_rank, plan.offloads_to_files, offloaded_elements);
  const auto add = [&](int chunk, Compute elementwise) {
    if (state.chunks[chunk].offload != Offload::kNone) return offloaded.add(elementwise);
    pp_rank.update.emplace_back(std::move(elementwise));
  };

  std::vector<MatrixChunk> matrices;
  for (const int chunk : trained) {
    const MatrixRule* rule = as_matrix_rule(rule_of(chunk));
    if (rule == nullptr) continue;
    add(chunk, rule->prepare(update_operands(pp_rank.chunks[chunk], pp_rank)));
    matrices.push_back({chunk, rule});
    if (!state.chunks[chunk].pp_ranks.empty()) program.target.repeats_products = true;
  }
  offloaded.run_here();
  transform_whole_matrices(matrices, program, pp_rank);
  for (const int chunk : trained) add(chunk, rule_of(chunk).step(update_operands(pp_rank.chunks[chunk], pp_rank)));
  offloaded.run_here();
}

}  // namespace

Program add_update(Program program, const Plan& plan) {
  for (size_t rank = 0; rank < program.pp_ranks.size(); ++rank) {
    PipelineRank& pp_rank = program.pp_ranks[rank];
    const StatePlan& state = plan.state[rank];
    std::vector<int> trained;
    for (int index = 0; index < count_of(pp_rank.chunks) && program.has_backward; ++index) {
      const Chunk& chunk = pp_rank.chunks[index];
      if (!chunk.gradient.present()) continue;
      trained.push_back(index);
      if (!state.chunks[index].pp_ranks.empty())
        complete_gradients(chunk, state.chunks[index], chunk.gradient, program, pp_rank, pp_rank.update);
    }
    sum_totals(program, pp_rank);
    update_state(program, pp_rank);
    step_chunks(trained, state, plan, program, pp_rank);
  }
  return program;
}

}  // namespace weft
