#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "program/program.hpp"

namespace weft {

/// Goes through a step's moves in order, beside whatever goes through its instructions: the executor, the simulator or
/// a verifier.
class MoveCursor {
 public:
  explicit MoveCursor(const PipelineRank& pp_rank) : left_(pp_rank.moves) {}

  /// The moves that are due before that instruction of that action, and have not been taken.
  std::span<const Move> take_until(int action, int before) {
    size_t count = 0;
    while (count < left_.size() && std::pair(left_[count].action, left_[count].before) <= std::pair(action, before))
      ++count;
    return std::exchange(left_, left_.subspan(count)).first(count);
  }

  /// The instruction of that action before which the next move is due, or else `end`.
  [[nodiscard]] int next_stop(int action, int end) const {
    return !left_.empty() && left_.front().action == action ? std::min(left_.front().before, end) : end;
  }

  [[nodiscard]] bool is_done() const { return left_.empty(); }
  /// Passes over the moves up to this one, and it too.
  void skip_past(const Move& move) { left_ = left_.subspan(std::max<int64_t>(0, &move + 1 - left_.data())); }

 private:
  std::span<const Move> left_;
};

/// Calls visit(instruction) in the order of a step. A chunk op that runs in the background comes at its start and again
/// at its finish.
template <class Visit>
void for_each_in_step(const PipelineRank& pp_rank, const Visit& visit) {
  const std::vector<const InstructionList*> lists = pp_rank.lists();
  MoveCursor cursor(pp_rank);
  const auto visit_moves = [&](int action, int before) {
    for (const Move& move : cursor.take_until(action, before)) {
      if (move.kind != MoveKind::kBind && move.kind != MoveKind::kOverwrite) visit(pp_rank.chunk_ops[move.subject]);
    }
  };
  for (int action = 0; action < count_of(pp_rank.timeline); ++action) {
    if (!pp_rank.timeline[action].runs_instructions()) continue;
    for (int at = 0; const Instruction& instruction : *lists[pp_rank.list_of(pp_rank.timeline[action])]) {
      visit_moves(action, at++);
      visit(instruction);
    }
  }
  visit_moves(count_of(pp_rank.timeline), 0);
}

/// A bit for each output of that instruction which these moves have it overwrite.
inline unsigned overwritten_outputs(std::span<const Move> moves, int action, int before) {
  unsigned outputs = 0;
  for (const Move& move : moves) {
    if (move.kind == MoveKind::kOverwrite && move.action == action && move.before == before)
      outputs |= 1U << move.subject;
  }
  return outputs;
}

}  // namespace weft
