#include "runtime/executor.hpp"

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "graph/ops/attention.hpp"

namespace weft {

Executor::Executor(const Program& program, int rank, Arena& arena, Transport* transport)
    : program_(program),
      pp_rank_(program.pp_rank_of(rank)),
      rank_(rank),
      arena_(arena),
      device_(arena.device()),
      transport_(transport),
      host_batch_(device_.allocate_host(pp_rank_.pool(Pool::kBatch).bytes())),
      host_totals_(device_.allocate_host(pp_rank_.totals.type.bytes())),
      actions_done_(device_.allocate_host(sizeof(int32_t))),
      lists_(pp_rank_.lists()),
      touched_(pp_rank_.slotted_pools_by_action()),
      channels_(pp_rank_.pools.size()),
      block_of_buffer_(pp_rank_.buffers.size()),
      extents_(program.microbatches, {program.micro_batch, program.padding.row_tokens, program.padding.source_tokens}),
      overlaps_collectives_(has_collectives(pp_rank_.chunk_ops) || pp_rank_.overlap_handles > 0) {
  if (arena.bytes() < pp_rank_.arena_bytes) fail("the arena is smaller than its program needs");
  if (transport == nullptr && program.mesh.ranks() > 1) fail("a program for several ranks needs a transport");
  if (transport != nullptr) transport->open_groups(program, rank);
  for (const Group& group : program.groups) groups_.push_back(transport->handle_of(group));
  if (program.pp_ranks.size() > 1) open_channels();
  while (count_of(handles_) < pp_rank_.handles + pp_rank_.overlap_handles)
    handles_.push_back({device_.create_event(false)});
  for (const InstructionList* list : lists_) {
    prepared_.emplace_back();
    for (const Instruction& instruction : *list) {
      prepared_.back().push_back(std::visit([&](const auto& work) { return prepare(work); }, instruction));
    }
  }
  for (const auto& [constant, operand] : pp_rank_.constants) {
    arena.write({pp_rank_.offset_of(operand)}, DType::kF32, 0, constant.compute());
  }
}

void Executor::open_channels() {
  const int place = program_.mesh.coordinate(rank_, kPipelineAxis);
  for (size_t i = 0; i < pp_rank_.timeline.size(); ++i) {
    const Action& action = pp_rank_.timeline[i];
    if (action.kind != ActionKind::kSend && action.kind != ActionKind::kReceive) continue;
    const PoolLayout& pool = pp_rank_.pools[touched_[i].front()];
    for (std::vector<Channel>& open = channels_[touched_[i].front()]; count_of(open) < pool.slots();) {
      const Group link =
          action.kind == ActionKind::kSend ? link_between(place, action.peer) : link_between(action.peer, place);
      open.push_back(
          {transport_->open_channel(transport_->handle_of(link), pool.slot_bytes), device_.create_event(false)});
    }
  }
}

void Executor::set_timed(bool is_timed) {
  size_t works = pp_rank_.moves.size();
  for (const Action& action : pp_rank_.timeline)
    works += action.runs_instructions() ? 2 * lists_[pp_rank_.list_of(action)]->size() : 1;
  marks_.resize(is_timed ? marks_.size() : 0);
  while (is_timed && marks_.size() <= works) marks_.push_back(device_.create_event(true));
  timed_work_.reserve(marks_.size());
}

void Executor::mark(const Action& action, const Instruction* instruction, double share) {
  if (marks_.empty()) return;
  timed_work_.push_back({&action, instruction, share});
  device_.record(marks_[timed_work_.size()], Stream::kCompute);
}

int64_t Executor::offset(const Operand& operand, int microbatch) const {
  const Pool pool = pp_rank_.pool_of(operand);
  int slot = holds_blocks(pool) ? block_of_buffer_[operand.buffer] : microbatch;
  if (pool == Pool::kBatch && program_.current_batch_slot() != kNone) slot = program_.current_batch_slot();
  return pp_rank_.offset_of(operand, slot) + program_.own_offset(operand, rank_);
}

DeviceAddress Executor::address(const Operand& operand, int microbatch) const {
  if (!operand.present()) return {};
  return pp_rank_.is_stored(operand) ? arena_.store().at(offset(operand, 0)) : arena_.at(offset(operand, microbatch));
}

const Executor::Channel& Executor::channel(int pool, int microbatch) const {
  return channels_.at(pool).at(pp_rank_.pools[pool].slot(microbatch));
}

DeviceAddress Executor::slot_address(int pool, int microbatch) const {
  return arena_.at(pp_rank_.pools[pool].slot_offset(microbatch));
}

Executor::Prepared Executor::prepare(const Compute& compute) {
  const auto tensor = [&](const Operand& operand) {
    return Tensor{address(operand, 0), operand.type,
                  shard_origin(operand.type.shape, operand.spec, program_.mesh, rank_), operand.pitch};
  };
  KernelCall call{compute.op, {}, {}, {}, tensor(compute.workspace), {}, overlaps_collectives_};
  if (const auto* attention = dynamic_cast<const AttentionOp*>(compute.op.get()))
    attends_to_documents_ = attends_to_documents_ || (attention->options.packed && program_.target.is_gpu());
  for (const Operand& operand : compute.inputs) call.inputs.push_back(tensor(operand));
  for (const Operand& operand : compute.outputs) call.outputs.push_back(tensor(operand));
  for (const Operand& operand : compute.addends) call.addends.push_back(tensor(operand));
  call.addends.resize(call.outputs.size());
  Prepared prepared;
  prepared.is_on_host = pp_rank_.is_stored(compute.outputs.front());
  if (prepared.is_on_host && arena_.store().host() == nullptr) fail("nothing can compute in a store that is a file");
  prepared.kernel = (prepared.is_on_host ? *arena_.store().host() : device_).prepare(call);
  prepared.call = std::move(call);
  if (compute.tokens.rows != 0) prepared.signature = compute.op->signature(compute.input_types());
  return prepared;
}

Executor::Prepared Executor::prepare(const Collective& collective) {
  if (collective.dealing == Dealing::kBounds && collective.output.type.bytes() > bounds_type_.bytes()) {
    bounds_type_ = collective.output.type;
    host_bounds_ = device_.allocate_host(bounds_type_.bytes());
  }
  CollectiveCall call{collective.kind, groups_.at(collective.group), collective.input.type, {}, {}};
  if (collective.kind == CollectiveKind::kPermute) {
    const int place = program_.mesh.coordinate(rank_, program_.groups[collective.group].axes);
    call.source = collective.sources.at(place);
    call.destination = static_cast<int>(std::ranges::find(collective.sources, place) - collective.sources.begin());
  }
  Prepared prepared;
  prepared.exchange = call;
  return prepared;
}

std::span<std::byte> Executor::input_bytes(const BatchInput& which, int microbatch) {
  for (const auto& [input, operand] : pp_rank_.inputs) {
    if (input != which) continue;
    const int64_t offset = pp_rank_.offset_of(operand, microbatch) - pp_rank_.pool(Pool::kBatch).slot_offset();
    return {static_cast<std::byte*>(host_batch_.get()) + offset, static_cast<size_t>(operand.type.bytes())};
  }
  return {};
}

int64_t Executor::count_documents() {
  int64_t most = 0;
  for (int microbatch = 0; microbatch < program_.microbatches; ++microbatch) {
    const std::span<const int32_t> segments =
        input(program_.mesh.context_ranks() > 1 ? batch::kKeySegments : batch::kSegments, microbatch);
    int64_t documents = program_.micro_batch;  // a row's first may have the id that the row before ends with
    for (size_t at = 1; at < segments.size(); ++at)
      documents += segments[at] != segments[at - 1] && segments[at] != 0 ? 1 : 0;
    most = std::max(most, documents);
  }
  return most;
}

const CollectiveCall& Executor::bound(const Collective& collective, Prepared& prepared, int microbatch) const {
  prepared.exchange.input = address(collective.input, microbatch);
  prepared.exchange.output = address(collective.output, microbatch);
  return prepared.exchange;
}

void Executor::bind(const Compute& compute, KernelCall& call, int microbatch, unsigned overwritten) const {
  const auto point = [&](std::vector<Tensor>& tensors, const std::vector<Operand>& operands, unsigned dropped) {
    for (size_t i = 0; i < operands.size(); ++i)
      tensors[i].address = (dropped >> i & 1U) != 0 ? DeviceAddress{} : address(operands[i], microbatch);
  };
  point(call.inputs, compute.inputs, 0);
  point(call.outputs, compute.outputs, 0);
  point(call.addends, compute.addends, overwritten);
}

void Executor::run_instruction(const Instruction& instruction, Prepared& prepared, int microbatch,
                               const StepScalars& scalars) {
  if (const auto* collective = std::get_if<Collective>(&instruction))
    return run_collective(*collective, prepared, microbatch);
  if (const auto* clear = std::get_if<Copy>(&instruction))
    return device_.fill_zero(Stream::kCompute, address(clear->to, microbatch), clear->to.type.bytes());
  bind(std::get<Compute>(instruction), prepared.call, microbatch, std::exchange(overwritten_, 0));
  prepared.call.is_beside_collectives = open_collectives_ > 0;
  prepared.call.scalars = scalars;
  prepared.call.round = round_;
  if (prepared.is_on_host) await(Stream::kCompute);
  if (program_.target.is_gpu()) return prepared.kernel(prepared.call);
  const Clock::time_point start = Clock::now();
  prepared.kernel(prepared.call);
  compute_seconds_ += seconds_since(start);
}

void Executor::run_list(int place, const StepScalars& scalars) {
  constexpr std::array kPassNames{"forward", "backward", "inputs", "weights", "update"};
  const Action& action = pp_rank_.timeline[place];
  const NamedRange range(device_, kPassNames.at(static_cast<size_t>(action.kind)));
  const int index = pp_rank_.list_of(action);
  const InstructionList& list = *lists_[index];
  const PoolLayout& batch = pp_rank_.pool(Pool::kBatch);
  if (program_.current_batch_slot() != kNone && batch.slot_bytes > 0 && action.kind != ActionKind::kUpdate &&
      std::exchange(current_microbatch_, action.microbatch) != action.microbatch) {
    device_.copy(Stream::kCompute, arena_.at(batch.slot_offset(program_.current_batch_slot())),
                 arena_.at(batch.slot_offset(action.microbatch)), batch.slot_bytes);
  }
  for (int i = 0; i < count_of(list);) {
    announce(action, &list[i]);
    const Captured* next = captured_ && next_captured_ < captured_->size() ? &(*captured_)[next_captured_] : nullptr;
    if (next != nullptr && next->action == place && next->first == i && marks_.empty()) {
      next->replay(scalars);
      ++next_captured_;
      if (next->last_move != nullptr) moves_.skip_past(*next->last_move);
      overwritten_ = 0;
      i = next->end;
    } else {
      const double share =
          action.kind == ActionKind::kUpdate ? 1 : trim(list[i], prepared_[index][i], action.microbatch);
      if (share > 0) {
        const auto* rounds = std::get_if<ExtraRounds>(&list[i]);
        rounds != nullptr ? run_rounds(action, *rounds, prepared_[index][i], scalars)
                          : run_instruction(list[i], prepared_[index][i], action.microbatch, scalars);
        mark(action, &list[i], share);
      }
      ++i;
    }
    if (transport_ != nullptr) transport_->poll();
    if (open_collectives_ > 0 && !program_.target.is_gpu()) mark(action, nullptr);  // the host moves them itself
    run_moves(place, i, scalars);
  }
}

/// A message waits for its own slot alone, so it overlaps the passes that were queued since.
void Executor::start_message(const Action& action, int pool) {
  const Channel& slot = channel(pool, action.microbatch);
  const bool is_send = action.kind == ActionKind::kSend;
  const Message message{slot.handle, is_send ? 1 : 0, slot_address(pool, action.microbatch), is_send};
  device_.wait(Stream::kCommunication, slot.released);
  transport_->start({&message, 1});
}

/// A blocking wait would never end if a peer had failed.
void Executor::await(Stream stream) {
  for (bool is_idle = false; !is_idle;) {
    is_idle = device_.is_idle(stream);
    if (transport_ != nullptr) transport_->poll();  // also at the end, since aborted work ends too
    if (!is_idle) std::this_thread::yield();
  }
}

void Executor::queue_step(const StepScalars& scalars) {
  const NamedRange range(device_, "step");
  const PoolLayout& batch = pp_rank_.pool(Pool::kBatch);
  const DeviceAddress totals = address(pp_rank_.totals, 0);
  device_.upload(Stream::kCompute, arena_.at(batch.slot_offset()),
                 {static_cast<const std::byte*>(host_batch_.get()), static_cast<size_t>(batch.bytes())});
  device_.fill_zero(Stream::kCompute, totals, pp_rank_.totals.type.bytes());
  timed_work_.clear();
  compute_seconds_ = 0;
  timed_start_ = std::chrono::system_clock::now();
  if (!marks_.empty()) device_.record(marks_[0], Stream::kCompute);
  // A GPU's host may be a whole step ahead, so the GPU itself says how far it has come.
  const bool is_followed = progress_ != nullptr && program_.target.is_gpu();
  auto* actions_done = static_cast<int32_t*>(actions_done_.get());
  *actions_done = 0;
  if (is_followed) progress_->follow(pp_rank_.timeline, actions_done);
  moves_ = MoveCursor(pp_rank_);
  next_captured_ = 0;
  current_microbatch_ = kNone;
  run_moves(0, 0, scalars);
  for (int i = 0; i < count_of(pp_rank_.timeline); ++i) {
    const Action& action = pp_rank_.timeline[i];
    const std::vector<int>& pools = touched_[i];
    const int microbatch = action.microbatch;
    if (action.kind == ActionKind::kSend || action.kind == ActionKind::kReceive) {
      start_message(action, pools[0]);
      continue;
    }
    if (is_followed) device_.signal(actions_done, i);
    if (action.runs_instructions()) {
      run_moves(i, 0, scalars);
      run_list(i, scalars);
      for (const int pool : pools) {
        if (!channels_[pool].empty()) device_.record(channel(pool, microbatch).released, Stream::kCompute);
      }
      continue;
    }
    announce(action, nullptr);
    if (action.kind == ActionKind::kWait) {
      transport_->finish(channel(pools[0], microbatch).handle);
    } else {
      device_.copy(Stream::kCompute, slot_address(pools[1], microbatch), slot_address(pools[0], microbatch),
                   pp_rank_.pools[pools[0]].slot_bytes);
    }
    mark(action, nullptr);
  }
  device_.download(Stream::kCompute,
                   {static_cast<std::byte*>(host_totals_.get()), static_cast<size_t>(pp_rank_.totals.type.bytes())},
                   totals);
}

StepTotals Executor::run(const StepScalars& scalars) {
  try {
    if (attends_to_documents_ && device_.make_room_for_documents(count_documents())) {
      captured_.reset();
      has_run_ = false;
    }
    // A first run lets the libraries do the set-up that they put off, which a capture forbids.
    if (std::exchange(has_run_, true) && !captured_ && marks_.empty() && program_.target.is_gpu()) capture_passes();
    queue_step(scalars);
    if (transport_ != nullptr) await(Stream::kCompute);
    device_.synchronize(Stream::kCompute);
  } catch (const std::exception& error) {
    if (progress_ != nullptr) progress_->begin("failing");
    if (transport_ != nullptr) transport_->abandon(error);
    throw;
  }
  if (progress_ != nullptr) progress_->begin("waiting for the others between steps", true);
  for (size_t i = 0; i < timed_work_.size(); ++i) {
    timed_work_[i].seconds = device_.seconds_between(marks_[i], marks_[i + 1]);
    if (program_.target.is_gpu() && std::get_if<Compute>(timed_work_[i].instruction) != nullptr)
      compute_seconds_ += timed_work_[i].seconds;
  }
  const auto* sum = static_cast<const double*>(host_totals_.get());
  StepTotals result{*sum};
  for (const ProgramTotal& total : program_.totals) {
    const auto own = transformed(std::span(sum + total.first, product_of(total.shape)),
                                 [&](double copies) { return copies / total.copies; });
    if (total.shape.empty()) {
      result.sums[total.name] = own.front();
    } else {
      result.vectors[total.name] = own;
    }
  }
  return result;
}

}  // namespace weft
