// The reasons for a job to save and stop early.
#pragma once

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "job/job.hpp"

namespace weft {

inline constexpr int kExitStopped = 75;

/// From now on SIGUSR1 and SIGTERM only leave a mark, and a write past a limit on file sizes only fails. For the main
/// thread, before it starts any other, and again once MPI has started.
void catch_stop_signals();
/// One of those two that has come, or 0.
int stop_signal();

/// Where ranks differ, the last counts.
enum class StopReason : uint8_t { kNone, kTimeLimit, kSignal, kStopFile };
std::string_view to_string(StopReason reason);

/// One rank's view of whether to stop. The root alone looks at the stop file and the clock.
class StopCheck {
 public:
  /// The time limit is the sooner of train.time_limit, from `launched`, and the end of the Slurm job.
  StopCheck(const Job& job, bool is_root, Clock::time_point launched);

  /// After a step, given how long one may take, and how long a save.
  StopReason reason(double step_seconds, double save_seconds);
  /// Takes the stop file away, so that the next launch goes on.
  void honour() const;
  [[nodiscard]] std::optional<double> seconds_left() const;

 private:
  Path stop_file_;  ///< empty but on the root
  std::optional<Clock::time_point> deadline_;
  double spare_seconds_ = 0;
  Clock::time_point last_looked_;
};

}  // namespace weft
