// A collective starts as soon as its input is there, and finishes when its output is needed. Most are needed at once,
// so in a backward pass the weights' gradients, which nothing waits for, are held back to fill that gap.
// Collectives keep their order, so all ranks go on starting them in one.
#include <algorithm>
#include <deque>
#include <utility>

#include "compile/nominal_times.hpp"
#include "compile/passes/passes.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/rearrange.hpp"
#include "graph/ops/reorder.hpp"

namespace weft {
namespace {

/// The host waits for an all-to-all dispatch's counts, and queues its rounds by them.
bool is_barrier(const Instruction& instruction) {
  const auto* collective = std::get_if<Collective>(&instruction);
  return std::holds_alternative<ExtraRounds>(instruction) ||
         (collective != nullptr && collective->dealing != Dealing::kNone);
}

bool meets_others(const Instruction& instruction) {
  return std::holds_alternative<Collective>(instruction) || std::holds_alternative<ExtraRounds>(instruction);
}

/// Whether it only puts the collective's input together.
bool packs_for(const Instruction& instruction, const Collective& collective) {
  const auto* compute = std::get_if<Compute>(&instruction);
  return compute != nullptr && compute->outputs[0].buffer == collective.input.buffer &&
         (compute->op->name() == Reorder::kName || compute->op->name() == Rearrange::kName);
}

class Overlapper {
 public:
  Overlapper(Program& program, PipelineRank& pp_rank, InstructionList& list, bool holds_back)
      : program_(program), pp_rank_(pp_rank), out_(list), holds_back_(holds_back) {
    for (Instruction& instruction : std::exchange(list, {})) items_.push_back({std::move(instruction)});
  }

  void run() {
    for (int at = 0; at < count_of(items_); ++at) hoist(at);
    for (int at = count_of(items_) - 1, fillers = kNone; at >= 0; --at) {
      items_[at].fillers_before_gap = fillers;
      if (leaves_gap(items_[at])) fillers = 0;
      if (is_filler(items_[at].instruction) && fillers != kNone) ++fillers;
    }
    for (Item& item : items_) add(item);
    run_fillers(0);
    while (!open_.empty()) finish_first();
  }

 private:
  /// The most that are held back. Each keeps its operands alive.
  static constexpr int kMostFillers = 2;

  struct Item {
    Instruction instruction;
    bool is_hoisted = false;
    int fillers_before_gap = kNone;  ///< between it and the next collective that needs any
  };
  struct Open {
    size_t at;  ///< its start's place in the list
    bool is_overlapped;
  };

  static bool leaves_gap(const Item& item) {
    return std::holds_alternative<Collective>(item.instruction) && !is_barrier(item.instruction) && !item.is_hoisted;
  }

  [[nodiscard]] bool is_filler(const Instruction& instruction) const {
    const auto* compute = std::get_if<Compute>(&instruction);
    return holds_back_ && compute != nullptr && compute->op->name() == Product::kName &&
           pp_rank_.pool_of(compute->outputs[0]) < Pool::kBatch;
  }

  /// Moves a collective up past enough products to hide it. cp's may cross nodes, so it goes as far as it can.
  void hoist(int at) {
    const auto* collective = std::get_if<Collective>(&items_[at].instruction);
    if (collective == nullptr || is_barrier(items_[at].instruction)) return;
    int first = at;
    while (first > 0 && packs_for(items_[first - 1].instruction, *collective)) --first;
    const bool is_of_context = program_.groups[collective->group].axes == program_.mesh.context_axes();
    double uncovered = (is_of_context ? 20 : 1.5) * nominal_seconds(*collective, program_);
    int place = first;
    for (int before = first - 1; before >= 0 && uncovered > 0; --before) {
      const Instruction& other = items_[before].instruction;
      const auto clashes = [&](const Item& own) { return clash(own.instruction, other); };
      if (meets_others(other) || std::any_of(items_.begin() + first, items_.begin() + at + 1, clashes)) break;
      const double seconds = is_filler(other) ? 0 : matrix_seconds(other, program_.target);
      if (seconds > 0) place = before;
      uncovered -= seconds;
    }
    items_[at].is_hoisted = place < first;
    std::rotate(items_.begin() + place, items_.begin() + first, items_.begin() + at + 1);
  }

  void add(Item& item) {
    const auto clashes = [&](const Instruction& filler) { return clash(filler, item.instruction); };
    while (std::ranges::any_of(fillers_, clashes)) run_fillers(fillers_.size() - 1);
    if (is_filler(item.instruction) && item.fillers_before_gap != kNone && item.fillers_before_gap < kMostFillers)
      return fillers_.push_back(std::move(item.instruction));
    const bool has_gap = leaves_gap(item);
    emit(std::move(item.instruction));
    // One is kept for the next gap, if none will come before that.
    if (has_gap) run_fillers(item.fillers_before_gap == 0 && fillers_.size() > 1 ? 1 : 0);
  }

  void run_fillers(size_t kept) {
    for (; fillers_.size() > kept; fillers_.pop_front()) emit(std::move(fillers_.front()));
  }

  void emit(Instruction instruction) {
    const auto holds_up = [&](const Open& own) { return is_barrier(instruction) || clash(out_[own.at], instruction); };
    while (std::ranges::any_of(open_, holds_up)) finish_first();
    const bool starts = std::holds_alternative<Collective>(instruction) && !is_barrier(instruction);
    if (starts || (!open_.empty() && matrix_seconds(instruction, program_.target) > 0)) {
      for (Open& own : open_) own.is_overlapped = true;
    }
    if (starts) {
      // Collectives finish in the order that they start, so the handle after the latest is free.
      std::get<Collective>(instruction).handle =
          open_.empty() ? 0 : std::get<Collective>(out_[open_.back().at]).handle + 1;
      open_.push_back({out_.size(), !open_.empty()});
    }
    out_.push_back(std::move(instruction));
  }

  /// One that nothing ran beside stays on the compute stream, where it may take all the multiprocessors that it wants.
  void finish_first() {
    const Open own = open_.front();
    open_.pop_front();
    if (!own.is_overlapped) return;
    auto& start = std::get<Collective>(out_[own.at]);
    start.timing = Timing::kStart;
    start.group = program_.group({program_.groups[start.group].axes, {}, {}, true, true});
    pp_rank_.overlap_handles = std::max(pp_rank_.overlap_handles, start.handle + 1);
    Collective finish = start;
    finish.timing = Timing::kFinish;
    out_.emplace_back(std::move(finish));
  }

  Program& program_;
  PipelineRank& pp_rank_;
  InstructionList& out_;
  bool holds_back_;
  std::vector<Item> items_;
  std::deque<Instruction> fillers_;
  std::deque<Open> open_;
};

}  // namespace

Program overlap_collectives(Program program, const Plan& plan) {
  if (!plan.overlaps || program.groups.empty()) return program;
  for (PipelineRank& pp_rank : program.pp_ranks) {
    for (Stage& stage : pp_rank.stages) {
      for (InstructionList* list : {&stage.forward, &stage.backward, &stage.weights})
        Overlapper(program, pp_rank, *list, list == &stage.backward).run();
    }
  }
  return program;
}

}  // namespace weft
