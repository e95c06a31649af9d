#include "program/print.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "program/plan.hpp"

namespace weft {
namespace {

std::string operand_text(const Operand& operand, const PipelineRank& pp_rank) {
  const std::string offset = operand.offset == 0 ? "" : fmt::format("+{}", operand.offset);
  const std::string stride = operand.pitch.is_strided() ? fmt::format(" by {}", operand.pitch.stride) : "";
  return fmt::format("{}{}{}:{}{}", pp_rank.buffers.at(operand.buffer).name, operand.place_bytes > 0 ? "[own]" : "",
                     offset, to_string(operand.type), stride);
}

std::string operands_text(const std::vector<Operand>& operands, const PipelineRank& pp_rank) {
  std::vector<std::string> texts;
  for (const Operand& operand : operands) {
    if (operand.present()) texts.push_back(operand_text(operand, pp_rank));
  }
  return join(texts, ", ");
}

std::string memory_text(const PipelineRank& pp_rank) {
  std::string text = fmt::format(" arena of {} bytes:\n", pp_rank.arena_bytes);
  for (int i = 0; i < count_of(pp_rank.pools); ++i) {
    const PoolLayout& layout = pp_rank.pools[i];
    if (layout.bytes() == 0) continue;
    const std::string owner =
        is_shared_by_stages(pool_at(i)) ? "" : fmt::format(" of stage {}", pp_rank.stages[i / kPoolCount].index);
    text += fmt::format("  {}{}: slots of {} bytes at {}\n", to_string(pool_at(i)), owner, layout.slot_bytes,
                        join(layout.slot_offsets, ", "));
    for (const Buffer& buffer : pp_rank.buffers) {
      if (buffer.pool_index() == i && buffer.bytes > 0)
        text += fmt::format("   {} at {}, {} bytes\n", buffer.name, buffer.offset, buffer.bytes);
    }
  }
  return text;
}

}  // namespace

std::string to_string(const Group& group, const Mesh& mesh) {
  std::vector<std::string> parts;
  if (!group.axes.empty()) parts.push_back(mesh.names(group.axes));
  if (group.part.size > 1) {
    const bool is_whole = group.part.size == mesh.size(mesh.zero_axes());
    parts.emplace_back(is_whole ? mesh.names(mesh.zero_axes())
                                : (group.part.stride == 1 || group.part.stride == mesh.size(mesh.expert_axes())
                                       ? "a ZeRO group"
                                       : "the ZeRO groups"));
  }
  if (!group.pp_ranks.empty()) parts.push_back("stages " + join(group.pp_ranks, ","));
  return join(parts, ", ");
}

std::string to_string(const Instruction& instruction, const PipelineRank& pp_rank, const Program& program) {
  if (const auto* collective = std::get_if<Collective>(&instruction)) {
    return fmt::format(
        "{}{} = {}<{}>({})", std::array{"", "start ", "finish "}.at(static_cast<size_t>(collective->timing)),
        operand_text(collective->output, pp_rank), to_string(collective->kind),
        to_string(program.groups.at(collective->group), program.mesh), operand_text(collective->input, pp_rank));
  }
  if (const auto* copy = std::get_if<Copy>(&instruction))
    return operand_text(copy->to, pp_rank) + " = " + (copy->from.present() ? operand_text(copy->from, pp_rank) : "0");
  if (const auto* rounds = std::get_if<ExtraRounds>(&instruction)) {
    std::string text = fmt::format("for each further round of {} rows:", rounds->room);
    for (const Instruction& own : rounds->body) text += "\n    " + to_string(own, pp_rank, program);
    return text;
  }
  const auto& compute = std::get<Compute>(instruction);
  const std::string addends = operands_text(compute.addends, pp_rank);
  return fmt::format("{} = {}({}){}", operands_text(compute.outputs, pp_rank), to_string(*compute.op),
                     operands_text(compute.inputs, pp_rank), addends.empty() ? "" : " + " + addends);
}

std::string to_string(const Move& move, const PipelineRank& pp_rank, const Program& program) {
  const std::string where = fmt::format("{} at {}: ", to_string(pp_rank.timeline.at(move.action)), move.before);
  if (move.kind == MoveKind::kOverwrite) return where + fmt::format("overwrite output {}", move.subject);
  if (move.kind == MoveKind::kBind)
    return where + fmt::format("{} take block {}", pp_rank.buffers.at(move.subject).name, move.slot);
  return where + (move.kind == MoveKind::kRun ? "" : (move.kind == MoveKind::kStart ? "start " : "finish ")) +
         to_string(pp_rank.chunk_ops.at(move.subject), pp_rank, program);
}

std::string to_string(const Program& program) {
  std::string text = fmt::format("mesh {}; {} of {}\n", to_string(program.mesh),
                                 counted(program.microbatches, "microbatch"), counted(program.micro_batch, "row"));
  for (int index = 0; index < count_of(program.pp_ranks); ++index) {
    const PipelineRank& pp_rank = program.pp_ranks[index];
    const auto add_list = [&](const std::string& heading, const InstructionList& list) {
      if (!list.empty()) text += " " + heading + ":\n";
      for (const Instruction& instruction : list) text += "  " + to_string(instruction, pp_rank, program) + "\n";
    };
    text += fmt::format("pipeline rank {}\n", index);
    for (const Stage& own : pp_rank.stages) {
      text += fmt::format(" stage {}: {}\n", own.index, own.layers_text());
      add_list("forward", own.forward);
      add_list("backward", own.backward);
      add_list("weights", own.weights);
    }
    add_list("update", pp_rank.update);
    if (!pp_rank.timeline.empty()) text += " timeline: " + to_string(pp_rank.timeline) + "\n";
    if (!pp_rank.moves.empty()) text += " moves:\n";
    for (const Move& move : pp_rank.moves) text += "  " + to_string(move, pp_rank, program) + "\n";
    if (pp_rank.arena_bytes > 0) text += memory_text(pp_rank);
  }
  return text;
}

std::vector<std::string> layers_of_stage(const Plan& plan, const Graph& graph, int stage) {
  const auto span_of = [](const std::vector<int>& by_unit, int value) {
    const auto [first, end] = std::ranges::equal_range(by_unit, value);
    return std::pair(first - by_unit.begin(), end - by_unit.begin());
  };
  const auto [first, end] = span_of(plan.stage_of_unit, stage);
  std::vector<std::string> names;
  for (int layer = graph.layer_of_unit.at(first); layer <= graph.layer_of_unit.at(end - 1); ++layer) {
    const auto [own_first, own_end] = span_of(graph.layer_of_unit, layer);
    const bool is_whole = own_first >= first && own_end <= end;
    names.push_back(graph.layers[layer] + (is_whole ? ""
                                                    : fmt::format("[{}:{}]", std::max(first, own_first) - own_first,
                                                                  std::min(end, own_end) - own_first)));
  }
  return names;
}

std::string to_string(const Plan& plan, const Graph& graph) {
  std::string text = fmt::format("mesh {}; {} of {}\nlayers:\n", to_string(plan.mesh),
                                 counted(plan.schedule.microbatches, "microbatch"), counted(plan.micro_batch, "row"));
  for (int stage = 0; stage < plan.stages(); ++stage) {
    text += fmt::format("  stage {} on pipeline rank {}: {}\n", stage, plan.schedule.rank_of_stage[stage],
                        join(layers_of_stage(plan, graph, stage), ", "));
  }
  text += "parameters:\n";
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    text += fmt::format("  {} {}: {}\n", graph.parameters[i].name, to_string(graph.parameters[i].shape()),
                        to_string(plan.parameter_specs.at(i), plan.mesh));
  }
  return text;
}

}  // namespace weft
