#include <algorithm>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "program/gradient_writes.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

/// Follows what each parameter's whole gradient holds through a step.
class GradientStates {
 public:
  GradientStates(const Stage& stage, const Program& program) : stage_(stage), program_(program) {
    for (const Chunk& chunk : stage.chunks) {
      if (chunk.whole_gradients.present()) chunk_of_[chunk.whole_gradients.buffer] = count_of(states_);
      states_.emplace_back(chunk.parameters.size(), State::kStale);
    }
  }

  void take(const Move& move) {
    if (move.kind == MoveKind::kBind && chunk_of_.contains(move.subject))
      std::ranges::fill(states_[chunk_of_.at(move.subject)], State::kStale);
    if (move.kind == MoveKind::kRun || move.kind == MoveKind::kStart) run(stage_.chores.at(move.subject));
  }

  void add(const GradientWrite& write, bool overwrites, const Instruction& instruction) {
    for (int place = write.first; place < write.end; ++place) {
      const State before = std::exchange(states_[write.chunk][place], State::kSum);
      if (before == (overwrites ? State::kSum : State::kStale))
        fault(overwrites ? "overwrites a gradient's earlier terms" : "adds to a stale gradient", instruction);
    }
  }

  /// A chore, or a part of the update.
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
    const int chunk = chunk_of_.at(zeros.buffer);
    for (size_t place = 0; place < states_[chunk].size(); ++place) {
      const Operand& own = stage_.parameters[stage_.chunks[chunk].parameters[place]].gradient;
      if (own.offset >= zeros.offset && own.offset + own.extent() <= zeros.offset + zeros.extent())
        states_[chunk][place] = State::kZero;
    }
  }

  [[noreturn]] void fault(std::string_view what, const Instruction& instruction) const {
    fail("an instruction {}: {}", what, to_string(instruction, stage_, program_));
  }

  const Stage& stage_;
  const Program& program_;
  std::map<int, int> chunk_of_;  ///< by buffer
  std::vector<std::vector<State>> states_;
};

void verify_gradients_of(const Stage& stage, const Program& program) {
  const std::vector<const Block*> blocks = stage.blocks();
  const std::vector<std::vector<GradientWrite>> writes = gradient_writes(stage);
  GradientStates states(stage, program);
  auto move = stage.moves.begin();
  // Returns the outputs that the instruction there overwrites, as bits.
  const auto take_moves = [&](int action, int before) {
    unsigned overwritten = 0;
    for (; move != stage.moves.end() && std::pair(move->action, move->before) <= std::pair(action, before); ++move) {
      if (move->kind == MoveKind::kOverwrite && move->action == action && move->before == before)
        overwritten |= 1U << move->subject;
      states.take(*move);
    }
    return overwritten;
  };
  for (int action = 0; action < count_of(stage.timeline); ++action) {
    if (!stage.timeline[action].runs_block()) continue;
    const int block = stage.block_of(stage.timeline[action]);
    unsigned overwritten = 0;
    for (int at = kNone; const GradientWrite& write : writes[block]) {
      if (std::exchange(at, write.at) != write.at) overwritten = take_moves(action, at);
      states.add(write, (overwritten >> write.output & 1U) != 0, (*blocks[block])[at]);
    }
  }
  take_moves(count_of(stage.timeline), 0);
  for (const Instruction& instruction : stage.update) states.run(instruction);
}

}  // namespace

void verify_gradients(const Program& program) {
  for (const Stage& stage : program.stages) verify_gradients_of(stage, program);
}

}  // namespace weft
