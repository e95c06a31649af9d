#include <map>

#include "base/error.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

bool is_given(Pool pool) { return pool < Pool::kScratch || pool == Pool::kForwardIn || pool == Pool::kBackwardIn; }

/// What is wrong with the instruction's shapes, or nothing.
std::string_view shape_fault(const Instruction& instruction, const Program& program) {
  if (const auto* collective = std::get_if<Collective>(&instruction)) {
    if (collective->dealing > Dealing::kBounds) return "";
    const CollectiveParts parts = parts_of(collective->kind, program.group_size(collective->group));
    const bool ends_agree =
        collective->output.type.bytes() * parts.input == collective->input.type.bytes() * parts.output;
    return ends_agree ? "" : "has unequal ends";
  }
  if (const auto* copy = std::get_if<Copy>(&instruction))
    return !copy->from.present() || copy->from.type == copy->to.type ? "" : "has unequal ends";
  const auto& compute = std::get<Compute>(instruction);
  const Types inputs = compute.input_types();
  factor_sizes(*compute.op, inputs);
  for (int i = 0; i < count_of(inputs) + count_of(compute.outputs); ++i) {
    const Pitch& pitch = (i < count_of(inputs) ? compute.inputs[i] : compute.outputs[i - count_of(inputs)]).pitch;
    if (pitch.is_strided() && !compute.op->takes_pitch(inputs, i, pitch.width))
      return "has columns that its op does not take";
  }
  for (int i = 0; i < count_of(compute.addends); ++i) {
    if (!compute.addends[i].present()) continue;
    if (!compute.op->takes_addend(i)) return "has an addend that its op does not take";
    if (compute.addends[i].type != compute.outputs.at(i).type || compute.addends[i].pitch != compute.outputs[i].pitch)
      return "has an addend unlike its output";
  }
  return "";
}

std::vector<const Instruction*> with_rounds_unfolded(const InstructionList& list) {
  std::vector<const Instruction*> all;
  for (const Instruction& instruction : list) {
    const auto* rounds = std::get_if<ExtraRounds>(&instruction);
    for (const Instruction& own : rounds != nullptr ? std::span(rounds->body) : std::span(&instruction, 1))
      all.push_back(&own);
  }
  return all;
}

void verify_instructions_of(const PipelineRank& pp_rank, const Program& program) {
  std::vector<bool> written(pp_rank.buffers.size());
  for (const InstructionList* list : pp_rank.lists()) {
    for (size_t i = 0; i < written.size(); ++i) {
      if (pp_rank.buffers[i].pool == Pool::kScratch) written[i] = false;
      if (is_given(pp_rank.buffers[i].pool)) written[i] = true;
    }
    for (const Instruction* one : with_rounds_unfolded(*list)) {
      const Instruction& instruction = *one;
      const auto check = [&](bool holds, std::string_view fault) {
        if (!holds) fail("an instruction {}: {}", fault, to_string(instruction, pp_rank, program));
      };
      const auto check_bounds = [&](const Operand& operand) {
        const int64_t last_start = operand.offset + (operand.sharers.size - 1) * operand.place_bytes;
        check(operand.offset >= 0 && last_start + operand.extent() <= pp_rank.buffers.at(operand.buffer).bytes,
              "reaches outside its buffer");
      };
      const std::string_view fault = shape_fault(instruction, program);
      check(fault.empty(), fault);
      for (const Operand& operand : reads_of(instruction)) {
        check_bounds(operand);
        check(written[operand.buffer], "reads a buffer before it is written");
      }
      for (const Operand& operand : writes_of(instruction)) {
        check_bounds(operand);
        written[operand.buffer] = true;
      }
    }
  }
}

void verify_overlap_in(const InstructionList& list, const PipelineRank& pp_rank, const Program& program) {
  std::map<int, const Instruction*> open;
  for (const Instruction& instruction : list) {
    const auto check = [&](bool holds, std::string_view fault) {
      if (!holds) fail("an instruction {}: {}", fault, to_string(instruction, pp_rank, program));
    };
    const auto* collective = std::get_if<Collective>(&instruction);
    if (collective != nullptr && collective->timing == Timing::kFinish) {
      check(open.erase(collective->handle) == 1, "finishes what has not started");
      continue;
    }
    for (const auto& [handle, started] : open)
      check(!clash(*started, instruction), "touches what a collective is using");
    if (collective == nullptr) continue;
    if (collective->timing == Timing::kWhole) check(open.empty(), "meets other ranks while a collective is under way");
    if (collective->timing == Timing::kStart)
      check(collective->handle < pp_rank.overlap_handles && open.emplace(collective->handle, &instruction).second,
            "has no free handle");
  }
  if (!open.empty()) fail("a pass never finishes: {}", to_string(*open.begin()->second, pp_rank, program));
}

}  // namespace

void verify_overlap(const Program& program) {
  for (const PipelineRank& pp_rank : program.pp_ranks) {
    for (const InstructionList* list : pp_rank.lists()) verify_overlap_in(*list, pp_rank, program);
  }
}

void verify_instructions(const Program& program) {
  for (const PipelineRank& pp_rank : program.pp_ranks) verify_instructions_of(pp_rank, program);
}

}  // namespace weft
