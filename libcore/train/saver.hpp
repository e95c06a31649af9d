#pragma once

#include "base/clock.hpp"
#include "checkpoint/run_lock.hpp"
#include "checkpoint/save.hpp"
#include "setup/setup.hpp"
#include "train/console.hpp"

namespace weft {

struct SaveTimes {
  int64_t step = 0;
  bool is_background = false;
  double seconds = 0;
  double stall_seconds = 0;  ///< for which it held up training
};

/// Decides when a run saves, and which of its checkpoints stay. All ranks call each method together, but for the const
/// ones.
class Saver {
 public:
  /// The root holds the `lock` by the first save.
  Saver(const World& world, const Setup& setup, const RankState& state, const std::optional<RunLock>& lock,
        Console& console);

  /// Refuses a disk that cannot hold the checkpoints that the run keeps after `step`, and the one being written.
  /// Saves by the clock count if they are frequent, or the run will take that many `seconds` more.
  void check_disk(int64_t step, double seconds = 0);
  /// For a run that is resumed.
  void go_on_from(const BestCheckpoint& best) { best_ = best; }

  [[nodiscard]] bool is_due_by_steps(int64_t step) const;
  /// By this rank's clock: whether it would be late after one more step of this many seconds.
  [[nodiscard]] bool is_due_by_time(double step_seconds) const;
  [[nodiscard]] bool is_busy() const { return background_ && background_->is_busy(); }
  /// The longest so far or, before the first, a guess from the size.
  [[nodiscard]] double expected_seconds() const;
  [[nodiscard]] const std::vector<SaveTimes>& saves() const { return saves_; }

  /// In the background if it `may_go_on` and has a snapshot.
  void save(const RunRecord& record, bool may_go_on);
  /// Takes the background save, if there is one, to its next phase.
  void advance();
  /// Waits for the background save, if there is one, and names its file.
  void finish();

 private:
  void check_lock() const;
  void conclude(const SaveTimes& times);

  const World& world_;
  const Job& job_;
  const RankState& state_;
  const std::optional<RunLock>& lock_;
  Console& console_;
  int64_t checkpoint_bytes_;
  IoHints hints_;
  int64_t snapshot_bytes_;
  Memory snapshot_;
  std::future<void> touching_;      ///< of its pages, whose faults would otherwise stall the first save
  std::optional<Save> background_;  // after the snapshot, which it reads
  SaveTimes pending_;
  BestCheckpoint best_, pending_best_;  ///< as of the last save that is whole, and of the one under way
  Clock::time_point last_begun_ = Clock::now();
  std::vector<SaveTimes> saves_;
  std::optional<double> longest_seconds_;
};

}  // namespace weft
