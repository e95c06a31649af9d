// The executor's part in the traffic of chunks.
#include "runtime/executor.hpp"

namespace weft {

void Executor::run_moves(int action, int before, const StepScalars& scalars) {
  for (; next_move_ < stage_.moves.size(); ++next_move_) {
    const Move& move = stage_.moves[next_move_];
    if (move.action != action || move.before != before) return;
    if (move.kind == MoveKind::kBind) {
      block_of_buffer_[move.subject] = move.slot;
      continue;
    }
    if (move.kind == MoveKind::kOverwrite) {
      overwritten_ |= 1U << move.subject;
      continue;
    }
    const Instruction& chore = stage_.chores[move.subject];
    Prepared& prepared = prepared_.back()[move.subject];
    announce(stage_.timeline[action], &chore);
    if (move.kind == MoveKind::kRun) {
      run_instruction(chore, prepared, 0, scalars);
    } else if (move.kind == MoveKind::kStart) {
      start_chore(chore, prepared, move.slot);
    } else {
      finish_chore(chore, move.slot);
    }
    mark(stage_.timeline[action], move.kind == MoveKind::kRun ? &chore : nullptr);
  }
}

void Executor::start_chore(const Instruction& chore, Prepared& prepared, int ticket) {
  const auto* copy = std::get_if<Copy>(&chore);
  const Stream stream = copy != nullptr ? Stream::kCopy : Stream::kChunks;
  Ticket& own = tickets_[ticket];
  device_.record(own.event, Stream::kCompute);
  device_.wait(stream, own.event);
  if (copy != nullptr) {
    const bool is_leaving = stage_.is_stored(copy->to);
    own.transfer =
        arena_.store().begin({address(is_leaving ? copy->from : copy->to, 0),
                              offset(is_leaving ? copy->to : copy->from, 0), copy->to.type.bytes(), is_leaving});
  } else {
    transport_->begin(bound(std::get<Collective>(chore), prepared, 0), ticket);
    ++open_collectives_;
  }
  device_.record(own.event, stream);
}

void Executor::finish_chore(const Instruction& chore, int ticket) {
  if (std::holds_alternative<Copy>(chore)) {
    arena_.store().end(tickets_[ticket].transfer);
  } else {
    transport_->end(ticket);
    --open_collectives_;
  }
  device_.wait(Stream::kCompute, tickets_[ticket].event);
}

}  // namespace weft
