// The executor's part in CUDA graphs. A run of kernels ends at a collective, and at a move that is not itself a kernel.
// Runs that have the same kernels on the same addresses, as the microbatches' mostly do, are captured once.
#include <map>
#include <utility>

#include "runtime/executor.hpp"

namespace weft {

class Executor::Capturer {
 public:
  explicit Capturer(Executor& executor) : executor_(executor), pp_rank_(executor.pp_rank_) {}

  /// Goes through a step as the executor does, but queues nothing.
  std::vector<Captured> run() && {
    for (int place = 0; place < count_of(pp_rank_.timeline); ++place) {
      const Action& action = pp_rank_.timeline[place];
      const int index = action.runs_instructions() ? pp_rank_.list_of(action) : kNone;
      for (int at = 0;; ++at) {
        const unsigned overwritten = take_moves(place, at);
        if (index == kNone || at == count_of(*executor_.lists_[index])) break;
        if (open_.action == kNone) open_ = {place, at};
        const Instruction& instruction = (*executor_.lists_[index])[at];
        if (!add(instruction, executor_.prepared_[index][at], action.microbatch, overwritten)) {
          close();
          const auto* collective = std::get_if<Collective>(&instruction);
          if (collective != nullptr && collective->timing != Timing::kWhole)
            collectives_ += collective->timing == Timing::kStart ? 1 : -1;
          continue;
        }
        open_.end = at + 1;
        open_.last_move = last_move_;
      }
      close();
    }
    return std::move(all_);
  }

 private:
  /// A graph takes a few kilobytes of the card for each kernel, outside the arena.
  static constexpr size_t kMostKernels = 1 << 14;

  unsigned take_moves(int action, int before) {
    const std::span<const Move> moves = moves_.take_until(action, before);
    for (const Move& move : moves) {
      last_move_ = &move;
      if (move.kind == MoveKind::kOverwrite) continue;
      if (move.kind == MoveKind::kRun && open_.action != kNone &&
          add(pp_rank_.chunk_ops[move.subject], executor_.prepared_.back()[move.subject], 0, 0)) {
        open_.last_move = last_move_;
        continue;
      }
      close();
      if (move.kind == MoveKind::kBind) {
        executor_.block_of_buffer_[move.subject] = move.slot;
      } else if (std::holds_alternative<Collective>(pp_rank_.chunk_ops[move.subject]) && move.kind != MoveKind::kRun) {
        collectives_ += move.kind == MoveKind::kStart ? 1 : -1;
      }
    }
    return overwritten_outputs(moves, action, before);
  }

  /// Returns whether it is a kernel of the device's.
  bool add(const Instruction& instruction, Prepared& prepared, int microbatch, unsigned overwritten) {
    const auto* compute = std::get_if<Compute>(&instruction);
    if (compute == nullptr || prepared.is_on_host) return false;
    KernelCall& call = prepared.call;
    executor_.bind(*compute, call, microbatch, overwritten);
    call.is_beside_collectives = collectives_ > 0;
    kernels_.push_back(&prepared);
    addresses_.push_back(&prepared);
    for (const std::vector<Tensor>* tensors : {&call.inputs, &call.outputs, &call.addends}) {
      for (const Tensor& tensor : *tensors) addresses_.push_back(tensor.address.raw);
    }
    return true;
  }

  void close() {
    const std::vector<const Prepared*> kernels = std::exchange(kernels_, {});
    Captured run = std::exchange(open_, {});
    auto key = std::pair(std::exchange(addresses_, {}), collectives_ > 0);
    if (kernels.size() < 2) return;
    if (!replays_.contains(key) && captured_kernels_ + kernels.size() <= kMostKernels) {
      captured_kernels_ += kernels.size();
      replays_[key] = executor_.device_.capture([&] {
        for (const Prepared* prepared : kernels) prepared->kernel(prepared->call);
      });
    }
    if (const auto known = replays_.find(key); known != replays_.end()) run.replay = known->second;
    if (run.replay) all_.push_back(std::move(run));
  }

  Executor& executor_;
  const PipelineRank& pp_rank_;
  MoveCursor moves_{pp_rank_};
  const Move* last_move_ = nullptr;
  int collectives_ = 0;  ///< that are under way beside the passes
  Captured open_;
  std::vector<const Prepared*> kernels_;  ///< of that run
  std::vector<const void*> addresses_;    ///< of those, each followed by its operands'
  std::map<std::pair<std::vector<const void*>, bool>, Replay> replays_;
  size_t captured_kernels_ = 0;
  std::vector<Captured> all_;
};

void Executor::capture_passes() { captured_ = Capturer(*this).run(); }

}  // namespace weft
