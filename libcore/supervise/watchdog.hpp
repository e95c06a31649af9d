#pragma once

#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>

#include "supervise/launcher_guard.hpp"
#include "supervise/meeting.hpp"
#include "transport/world.hpp"

namespace weft {

/// Ends the process, with a message, if its job hangs. The thread that makes it is the one that it watches.
///
/// It uses no MPI, which is what hangs. One thread only keeps the time, so that a stalled mount cannot stop it. Another
/// compares notes with the other ranks in a Meeting, for which a healthy job only looks.
class Watchdog : boost::noncopyable {
 public:
  Watchdog(const Progress& progress, Path run, double timeout);
  ~Watchdog();

  /// All ranks call it together. Until then a rank can only go by how long it has stood still itself.
  void join(const World& world);
  /// Removes what earlier launches' watchdogs left. For the rank that holds the run's folder.
  void clear_earlier() const { meeting_.value().clear_others(); }

 private:
  /// Returns false once `is_ending` is set.
  bool sleep(double seconds, const bool& is_ending);
  void keep_time();
  void end_if_alone_too_long(double blocked_seconds);
  void compare_notes();
  [[nodiscard]] bool is_judge() const;
  [[nodiscard]] std::string own_state() const;
  [[noreturn]] void end_job(const Hang& hang);

  const Progress& progress_;
  Path run_;
  double timeout_;
  clockid_t cpu_clock_{};
  std::atomic<bool> has_joined_ = false;  ///< after which the next three are set
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::optional<Meeting> meeting_;
  /// These go by ticks, so a job that is suspended as a whole has not stood still when it wakes.
  std::atomic<double> now_ = 0, still_seconds_ = 0, last_met_ = 0;
  std::atomic<uint64_t> still_beats_ = 0;  ///< the progress that it has stood at for that long
  std::atomic<bool> has_verdict_ = false, has_spoken_ = false;

  std::mutex mutex_;  // guards the next two
  bool ends_notes_ = false, ends_time_ = false;
  std::condition_variable wake_;
  std::thread timer_, clerk_;
};

}  // namespace weft
