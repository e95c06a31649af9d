#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>

#include "program/move_cursor.hpp"
#include "runtime/arena.hpp"
#include "runtime/dealing.hpp"
#include "runtime/profile.hpp"
#include "runtime/progress.hpp"
#include "runtime/transport.hpp"

namespace weft {

/// What a step sums over all ranks.
struct StepTotals {
  double squared_gradient = 0;
  std::map<std::string, double> sums = {};                  ///< the graph's totals, by name
  std::map<std::string, std::vector<double>> vectors = {};  ///< and those that are no scalars
};

/// How much of a microbatch is computed. Its inputs then hold that many rows of that length, end to end.
struct Extent {
  int64_t rows = 0, length = 0;  ///< no rows, to skip it
  int64_t source = 0;            ///< the length of that
};

/// Runs one rank's part of a program. All set-up happens in the constructor, which the ranks enter together.
class Executor {
 public:
  /// A program for one rank needs no transport.
  Executor(const Program& program, int rank, Arena& arena, Transport* transport);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] int rank() const { return rank_; }

  /// Where to put this rank's rows of one input, before a run. Empty if it doesn't read that input.
  template <class Element = int32_t>
  std::span<Element> input(const BatchInput& which, int microbatch) {
    const std::span<std::byte> bytes = input_bytes(which, microbatch);
    return {reinterpret_cast<Element*>(bytes.data()), bytes.size() / sizeof(Element)};
  }

  /// For later runs, within what the program's PaddingRules allow.
  void set_extent(int microbatch, const Extent& extent) { extents_.at(microbatch) = extent; }

  /// Queues the whole timeline, and then waits for it to end. From the second run on, a GPU replays its kernels.
  StepTotals run(const StepScalars& scalars);

  /// Tells `progress`, which must outlive this, of each instruction and wait.
  void report_to(Progress& progress) { progress_ = &progress; }

  /// Times every instruction and wait of later runs, or stops doing so.
  void set_timed(bool is_timed);
  /// Of the last timed run.
  [[nodiscard]] std::span<const TimedWork> timed_work() const { return timed_work_; }
  [[nodiscard]] std::chrono::system_clock::time_point timed_start() const { return timed_start_; }
  /// The last run's time in kernels, without any wait. A GPU knows it only for a timed run.
  [[nodiscard]] double compute_seconds() const { return compute_seconds_; }

 private:
  struct Prepared {
    Kernel kernel = {};
    KernelCall call = {};
    CollectiveCall exchange = {};
    bool is_on_host = false;
    Signature signature = {};    ///< of one that is trimmed
    std::vector<Prepared> body;  ///< of extra rounds
  };
  /// One slot of a pool that holds messages.
  struct Channel {
    int handle;
    Event released;  ///< the last pass that touched the slot has ended
  };

  /// What a started chunk op holds until its finish. The passes' overlapped collectives have the last ones.
  struct AsyncHandle {
    Event event;
    int64_t transfer = 0;
  };

  /// Consecutive instructions of one pass, with the moves among them, that the device has captured.
  struct Captured {
    int action = kNone;
    int first = 0, end = 0;
    const Move* last_move = nullptr;  ///< that it has taken in, if any
    Replay replay = {};
  };
  class Capturer;

  Prepared prepare(const Compute& compute);
  static Prepared prepare(const Copy& /*copy*/) { return {}; }
  Prepared prepare(const Collective& collective);
  Prepared prepare(const ExtraRounds& rounds);
  std::span<std::byte> input_bytes(const BatchInput& which, int microbatch);
  void open_channels();
  void queue_step(const StepScalars& scalars);
  void run_list(int place, const StepScalars& scalars);
  void run_instruction(const Instruction& instruction, Prepared& prepared, int microbatch, const StepScalars& scalars);
  void run_collective(const Collective& collective, Prepared& prepared, int microbatch);
  void overlap(const Collective& collective, Prepared& prepared, int microbatch);
  void run_rounds(const Action& action, const ExtraRounds& rounds, Prepared& prepared, const StepScalars& scalars);
  void fetch_bounds(const Collective& gather, Prepared& prepared);
  /// From the bounds that were fetched last, once they have arrived.
  const DealingTable& dealing();
  /// `overwritten` has a bit for each output that is to lose its addend.
  void bind(const Compute& compute, KernelCall& call, int microbatch, unsigned overwritten) const;
  /// Shrinks its operands to the microbatch's extent. Returns the share of its tokens that is left.
  double trim(const Instruction& instruction, Prepared& prepared, int microbatch) const;
  void capture_passes();
  /// The most that any microbatch's packed rows hold.
  int64_t count_documents();
  const CollectiveCall& bound(const Collective& collective, Prepared& prepared, int microbatch) const;
  void run_moves(int action, int before, const StepScalars& scalars);
  void start_chunk_op(const Instruction& chunk_op, Prepared& prepared, int handle);
  void finish_chunk_op(const Instruction& chunk_op, int handle);
  void start_message(const Action& action, int pool);
  void await(Stream stream);
  void announce(const Action& action, const Instruction* instruction) const {
    if (progress_ != nullptr) progress_->begin(program_, action, instruction);
  }
  void mark(const Action& action, const Instruction* instruction, double share = 1);
  [[nodiscard]] const Channel& channel(int pool, int microbatch) const;
  [[nodiscard]] DeviceAddress slot_address(int pool, int microbatch) const;
  [[nodiscard]] int64_t offset(const Operand& operand, int microbatch) const;
  [[nodiscard]] DeviceAddress address(const Operand& operand, int microbatch) const;

  const Program& program_;
  const PipelineRank& pp_rank_;
  int rank_;
  Arena& arena_;
  Device& device_;
  Transport* transport_;
  Progress* progress_ = nullptr;
  Memory host_batch_;
  Memory host_totals_;
  Memory host_bounds_;
  Memory actions_done_;  ///< of the timeline, as the device signals them
  std::vector<const InstructionList*> lists_;
  std::vector<std::vector<int>> touched_;  ///< by each action of the timeline
  std::vector<int> groups_;
  std::vector<std::vector<Prepared>> prepared_;  ///< for each list, parallel to its instructions
  std::vector<std::vector<Channel>> channels_;   ///< for each pool whose messages leave the rank, by slot
  std::vector<int> block_of_buffer_;             ///< that it was last bound to
  std::vector<AsyncHandle> handles_;
  std::vector<Extent> extents_;  ///< by microbatch
  MoveCursor moves_{pp_rank_};
  Event bounds_gathered_ = device_.create_event(false);
  TensorType bounds_type_;  ///< of those that were fetched last; before that, of the largest
  std::optional<DealingTable> dealing_;
  int round_ = 0;
  int open_collectives_ = 0;
  unsigned overwritten_ = 0;  ///< of the next instruction
  bool overlaps_collectives_;
  bool attends_to_documents_ = false;
  int current_microbatch_ = kNone;                 ///< whose inputs are in the current batch slot
  bool has_run_ = false;                           ///< with the kernels as they are now
  std::optional<std::vector<Captured>> captured_;  ///< in the step's order
  size_t next_captured_ = 0;
  double compute_seconds_ = 0;
  std::vector<TimedWork> timed_work_;
  std::chrono::system_clock::time_point timed_start_;
  std::vector<Event> marks_;  ///< at the start of a timed run, and after each of its works; or none
};

}  // namespace weft
