#include <algorithm>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "program/gradient_writes.hpp"
#include "program/move_cursor.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

/// Follows what each parameter's whole gradient holds through a step.
class GradientStates {
 public:
  GradientStates(const PipelineRank& pp_rank, const Program& program) : pp_rank_(pp_rank), program_(program) {
    for (const Chunk& chunk : pp_rank.chunks) {
      if (chunk.whole_gradients.present()) chunk_of_[chunk.whole_gradients.buffer] = count_of(states_);
      states_.emplace_back(chunk.parameters.size(), State::kStale);
    }
  }

  void take(const Move& move) {
    if (move.kind == MoveKind::kBind && chunk_of_.contains(move.subject))
      std::ranges::fill(states_[chunk_of_.at(move.subject)], State::kStale);
    if (move.kind == MoveKind::kRun || move.kind == MoveKind::kStart) run(pp_rank_.chunk_ops.at(move.subject));
  }

  void add(const GradientWrite& write, bool overwrites, const Instruction& instruction) {
    for (int place = write.first; place < write.end; ++place) {
      const State before = std::exchange(states_[write.chunk][place], State::kSum);
      if (before == (overwrites ? State::kSum : State::kStale))
        fault(overwrites ? "overwrites a gradient's earlier terms" : "adds to a stale gradient", instruction);
    }
  }

  /// A chunk op, or a part of the update.
  void run(const Instruction& instruction) {
    const auto* copy = std::get_if<Copy>(&instruction);
    if (copy != nullptr && !copy->from.present()) return clear(copy->to);
    for (const Operand& operand : reads_of(instruction)) {
      const auto chunk = chunk_of_.find(operand.buffer);
      if (chunk != chunk_of_.end() && std::ranges::count(states_[chunk->second], State::kStale) > 0)
        fault("reads a stale gradient", instruction);
    }
  }

 private:
  enum class State : uint8_t { kStale, kZero, kSum };

  void clear(const Operand& zeros) {
    if (!chunk_of_.contains(zeros.buffer)) return;
    const int chunk = chunk_of_.at(zeros.buffer);
    for (size_t place = 0; place < states_[chunk].size(); ++place) {
      const Operand& own = pp_rank_.parameters[pp_rank_.chunks[chunk].parameters[place]].gradient;
      if (own.offset >= zeros.offset && own.offset + own.extent() <= zeros.offset + zeros.extent())
        states_[chunk][place] = State::kZero;
    }
  }

  [[noreturn]] void fault(std::string_view what, const Instruction& instruction) const {
    fail("an instruction {}: {}", what, to_string(instruction, pp_rank_, program_));
  }

  const PipelineRank& pp_rank_;
  const Program& program_;
  std::map<int, int> chunk_of_;  ///< by buffer
  std::vector<std::vector<State>> states_;
};

void verify_gradients_of(const PipelineRank& pp_rank, const Program& program) {
  const std::vector<const InstructionList*> lists = pp_rank.lists();
  const std::vector<std::vector<GradientWrite>> writes = gradient_writes(pp_rank);
  GradientStates states(pp_rank, program);
  MoveCursor cursor(pp_rank);
  // Returns the outputs that the instruction there overwrites, as bits.
  const auto take_moves = [&](int action, int before) {
    const std::span<const Move> moves = cursor.take_until(action, before);
    for (const Move& move : moves) states.take(move);
    return overwritten_outputs(moves, action, before);
  };
  for (int action = 0; action < count_of(pp_rank.timeline); ++action) {
    if (!pp_rank.timeline[action].runs_instructions()) continue;
    const int list = pp_rank.list_of(pp_rank.timeline[action]);
    unsigned overwritten = 0;
    for (int at = kNone; const GradientWrite& write : writes[list]) {
      if (std::exchange(at, write.at) != write.at) overwritten = take_moves(action, at);
      states.add(write, (overwritten >> write.output & 1U) != 0, (*lists[list])[at]);
    }
  }
  take_moves(count_of(pp_rank.timeline), 0);
  for (const Instruction& instruction : pp_rank.update) states.run(instruction);
}

}  // namespace

void verify_gradients(const Program& program) {
  for (const PipelineRank& pp_rank : program.pp_ranks) verify_gradients_of(pp_rank, program);
}

}  // namespace weft
