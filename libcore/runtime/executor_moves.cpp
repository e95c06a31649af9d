// The executor's part in the traffic that runs beside the kernels.
#include "runtime/executor.hpp"

namespace weft {

void Executor::run_moves(int action, int before, const StepScalars& scalars) {
  const std::span<const Move> moves = moves_.take_until(action, before);
  for (const Move& move : moves) {
    if (move.kind == MoveKind::kBind) block_of_buffer_[move.subject] = move.slot;
    if (move.kind == MoveKind::kBind || move.kind == MoveKind::kOverwrite) continue;
    const Instruction& chunk_op = pp_rank_.chunk_ops[move.subject];
    Prepared& prepared = prepared_.back()[move.subject];
    announce(pp_rank_.timeline[action], &chunk_op);
    if (move.kind == MoveKind::kRun) {
      run_instruction(chunk_op, prepared, 0, scalars);
    } else if (move.kind == MoveKind::kStart) {
      start_chunk_op(chunk_op, prepared, move.slot);
    } else {
      finish_chunk_op(chunk_op, move.slot);
    }
    mark(pp_rank_.timeline[action], move.kind == MoveKind::kRun ? &chunk_op : nullptr);
  }
  // Only now, since it is for the next instruction and not for a chunk op.
  overwritten_ |= overwritten_outputs(moves, action, before);
}

void Executor::start_chunk_op(const Instruction& chunk_op, Prepared& prepared, int handle) {
  const auto* copy = std::get_if<Copy>(&chunk_op);
  const Stream stream = copy != nullptr ? Stream::kCopy : Stream::kChunks;
  AsyncHandle& own = handles_[handle];
  device_.record(own.event, Stream::kCompute);
  device_.wait(stream, own.event);
  if (copy != nullptr) {
    const bool is_leaving = pp_rank_.is_stored(copy->to);
    own.transfer =
        arena_.store().begin({address(is_leaving ? copy->from : copy->to, 0),
                              offset(is_leaving ? copy->to : copy->from, 0), copy->to.type.bytes(), is_leaving});
  } else {
    transport_->begin(bound(std::get<Collective>(chunk_op), prepared, 0), handle);
    ++open_collectives_;
  }
  device_.record(own.event, stream);
}

void Executor::overlap(const Collective& collective, Prepared& prepared, int microbatch) {
  const int handle = pp_rank_.handles + collective.handle;
  const Event& event = handles_[handle].event;
  if (collective.timing == Timing::kFinish) {
    transport_->end(handle);
    --open_collectives_;
    return device_.wait(Stream::kCompute, event);
  }
  device_.record(event, Stream::kCompute);
  device_.wait(Stream::kOverlap, event);
  transport_->begin(bound(collective, prepared, microbatch), handle);
  ++open_collectives_;
  device_.record(event, Stream::kOverlap);
}

void Executor::finish_chunk_op(const Instruction& chunk_op, int handle) {
  if (std::holds_alternative<Copy>(chunk_op)) {
    arena_.store().end(handles_[handle].transfer);
  } else {
    transport_->end(handle);
    --open_collectives_;
  }
  device_.wait(Stream::kCompute, handles_[handle].event);
}

}  // namespace weft
