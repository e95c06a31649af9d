#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "report/memory_reports.hpp"
#include "report/table.hpp"

namespace weft {
namespace {

/// What a rank receives in a step for its chunks, and what it copies to and from its store.
struct Traffic {
  int64_t gathered = 0, reduced = 0, copied = 0;
};

Traffic traffic_of(const PipelineRank& pp_rank, const Program& program) {
  Traffic traffic;
  const auto add = [&](const Instruction& chunk_op, bool may_be_of_weights) {
    if (const auto* copy = std::get_if<Copy>(&chunk_op))
      traffic.copied += copy->from.present() ? copy->to.type.bytes() : 0;
    const auto* collective = std::get_if<Collective>(&chunk_op);
    if (collective == nullptr || collective->input.buffer == pp_rank.totals.buffer) return;
    (may_be_of_weights && collective->kind == CollectiveKind::kAllGather ? traffic.gathered : traffic.reduced) +=
        std::llround(bytes_received(collective->kind, program.group_size(collective->group),
                                    static_cast<double>(collective->input.type.bytes())));
  };
  for (const Move& move : pp_rank.moves) {
    if (move.kind == MoveKind::kStart) add(pp_rank.chunk_ops[move.subject], true);
  }
  for (const Instruction& instruction : pp_rank.update) add(instruction, false);
  return traffic;
}

std::string span_of(const std::vector<std::string>& names) {
  return names.size() < 3 ? join(names, ", ") : fmt::format("{} to {} ({})", names.front(), names.back(), names.size());
}

Report pp_rank_report(const PipelineRank& pp_rank, const StatePlan& state, const Program& program) {
  Table table{{"chunk", "elements", "shards", "pooled", "offloaded", "parameters"}};
  Json chunks = Json::array();
  Json groups = Json::array();
  int64_t block_size = 0;
  int64_t used = 0;
  for (size_t index = 0; index < pp_rank.chunks.size(); ++index) {
    const ChunkPlan& own = state.chunks[index];
    std::vector<std::string> names;
    for (const int shard : pp_rank.chunks[index].parameters) {
      names.push_back(pp_rank.parameters[shard].parameter.name);
      used += own.is_private ? 0 : pp_rank.parameters[shard].weight.type.elements();
    }
    const int64_t elements = pp_rank.chunks[index].whole_weights.type.elements();
    const char* pooled =
        own.pools_weights ? (own.pools_gradients ? "both" : "weights") : (own.pools_gradients ? "gradients" : "no");
    const char* offloaded = std::array{"none", "optimizer", "all"}.at(static_cast<size_t>(own.offload));
    table.push_back({fmt::format("{}{}", index, own.is_private ? ", private" : ""), with_commas(elements),
                     std::to_string(own.shards), pooled, offloaded, span_of(names)});
    chunks.push_back({{"parameters", names},
                      {"elements", elements},
                      {"private", own.is_private},
                      {"shards", own.shards},
                      {"pooled", pooled},
                      {"offloaded", offloaded}});
    if (own.is_private) continue;
    groups.push_back(own.parameters);
    block_size = std::max(block_size, elements);
  }
  const int64_t waste = block_size * std::ssize(groups) - used;
  const Traffic traffic = traffic_of(pp_rank, program);
  return {aligned(table) +
              fmt::format(
                  "blocks of {} elements: {} for weights, {} for gradients; waste {} elements\n"
                  "in a step a rank receives {} of weights and {} of gradients, and copies {} to or from its store\n",
                  with_commas(block_size), pp_rank.weight_blocks, pp_rank.gradient_blocks, with_commas(waste),
                  format_bytes(traffic.gathered), format_bytes(traffic.reduced), format_bytes(traffic.copied)),
          {{"groups", groups},
           {"block_size", block_size},
           {"block_number", pp_rank.weight_blocks},
           {"gradient_block_number", pp_rank.gradient_blocks},
           {"waste", waste},
           {"bytes_moved", traffic.gathered + traffic.reduced + traffic.copied},
           {"bytes_gathered", traffic.gathered},
           {"bytes_reduced", traffic.reduced},
           {"bytes_copied", traffic.copied},
           {"chunks", chunks}}};
}

}  // namespace

Report chunks_report(const std::vector<int64_t>& sizes, const std::vector<bool>& shared, int64_t group_size,
                     const ChunkSearch& search) {
  Table table{{"chunk", "elements", "parameters"}};
  Json private_chunks = Json::array();
  std::vector<int> indices;
  std::vector<int64_t> unshared;
  for (int index = 0; index < count_of(sizes); ++index) {
    if (shared[index]) {
      private_chunks.push_back({{"parameter", index}, {"chunk_size", round_up(sizes[index], group_size)}});
      table.push_back({"private", with_commas(round_up(sizes[index], group_size)), std::to_string(index)});
    } else {
      indices.push_back(index);
      unshared.push_back(sizes[index]);
    }
  }
  const ChunkProblem problem = chain_of(unshared, group_size);
  Packing packing = search_chunks(problem, search);
  const int64_t moved = bytes_moved(problem, packing, kWeightPool) + bytes_moved(problem, packing, kGradientPool);
  for (size_t chunk = 0; chunk < packing.groups.size(); ++chunk) {
    for (int& item : packing.groups[chunk]) item = indices[item];
    table.push_back({std::to_string(chunk), with_commas(packing.sizes[chunk]), join(packing.groups[chunk], ", ")});
  }
  const int64_t waste =
      packing.block_size * count_of(packing.groups) - std::accumulate(unshared.begin(), unshared.end(), int64_t{0});
  return {aligned(table) + fmt::format("blocks of {} elements: {} for weights, {} for gradients; waste {} elements\n"
                                       "in fp32, {} enter the blocks in a forward and a backward pass\n",
                                       with_commas(packing.block_size), packing.blocks[kWeightPool],
                                       packing.blocks[kGradientPool], with_commas(waste), format_bytes(moved)),
          {{"groups", packing.groups},
           {"block_size", packing.block_size},
           {"block_number", packing.blocks[kWeightPool]},
           {"gradient_block_number", packing.blocks[kGradientPool]},
           {"waste", waste},
           {"bytes_moved", moved},
           {"private", private_chunks}}};
}

Report chunks_report(const PlannedJob& planned) {
  const Program& program = planned.training;
  std::string text = fmt::format("mesh {}; ZeRO {} over {}; {} search\n", to_string(program.mesh), planned.job.zero,
                                 counted(program.zero_group, "rank"), to_string(planned.job.memory.chunk_search));
  Json stages = Json::array();
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    const Report own = pp_rank_report(program.pp_ranks[index], planned.plan.state[index], program);
    text += fmt::format("\nstage {}\n{}", index, own.text);
    stages.push_back(own.json);
  }
  Json json = stages.front();
  json["stages"] = stages;
  return {text + "\n" + aligned(memory_table(planned)), json};
}

}  // namespace weft
