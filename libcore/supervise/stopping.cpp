#include "supervise/stopping.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <memory>

#include "base/error.hpp"
#include "base/numbers.hpp"

namespace weft {
namespace {

using Seconds = std::chrono::duration<double>;

/// A handler can reach nothing but static storage.
std::atomic<int>& signal_mark() {
  static constinit std::atomic<int> mark = 0;
  return mark;
}

constexpr std::array kStopSignals{SIGUSR1, SIGTERM};

/// Those that are pending for the process, or for this thread.
void mark_pending_signals() {
  sigset_t pending;
  if (sigpending(&pending) != 0) return;
  for (const int signal : kStopSignals) {
    if (sigismember(&pending, signal) == 1) signal_mark() = signal;
  }
}

std::optional<int64_t> count_in(const char* variable) {
  return std::getenv(variable) != nullptr ? parse_count(std::getenv(variable)) : std::nullopt;
}

/// Slurm sets the end's variable from 23.02 on. An older one is asked.
std::optional<double> slurm_seconds_left() {
  if (const std::optional<int64_t> end = count_in("SLURM_JOB_END_TIME"); end > 0)
    return static_cast<double>(*end) - Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
  const std::optional<int64_t> job = count_in("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  const std::string command =
      fmt::format("timeout --signal=KILL 10 squeue --noheader --jobs={} --format=%L 2>/dev/null", *job);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer(popen(command.c_str(), "r"), pclose);
  std::array<char, 64> line{};
  if (!answer || std::fgets(line.data(), line.size(), answer.get()) == nullptr) return std::nullopt;
  return parse_duration(line.data());
}

}  // namespace

/// oneDNN's products may point a thread's stack at the heap, which a handler's frame would overwrite; OpenMP starts
/// threads as it likes; and MPICH puts in a handler of its own. So the signals stay blocked, as later threads inherit,
/// and are only looked for. The handler serves the threads that libraries started earlier.
void catch_stop_signals() {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kStopSignals) sigaddset(&blocked, signal);
  if (pthread_sigmask(SIG_BLOCK, &blocked, nullptr) != 0) fail("cannot block signals");
  struct sigaction action{};
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM, SIGXFSZ}) {
    action.sa_handler = signal == SIGXFSZ ? SIG_IGN : +[](int caught) { signal_mark() = caught; };
    if (sigaction(signal, &action, nullptr) != 0) fail("cannot catch signal {}: {}", signal, last_system_error());
  }
}

int stop_signal() {
  mark_pending_signals();
  return signal_mark();
}

std::string_view to_string(StopReason reason) {
  return std::array{"", "time limit", "signal", "stop file"}.at(static_cast<size_t>(reason));
}

StopCheck::StopCheck(const Job& job, bool is_root, Clock::time_point launched) {
  constexpr double kMostSpare = 30;
  constexpr double kLongestLimit = 1e9;
  if (!is_root) return;
  stop_file_ = job.output.dir / "STOP";
  const auto limit_to = [&](Clock::time_point from, std::optional<double> seconds) {
    if (!seconds) return;
    const auto end = from + std::chrono::duration_cast<Clock::duration>(Seconds(std::min(*seconds, kLongestLimit)));
    deadline_ = std::min(deadline_.value_or(end), end);
  };
  limit_to(launched, job.train.time_limit.seconds);
  const Clock::time_point asked = Clock::now();
  limit_to(asked, slurm_seconds_left());
  if (deadline_) spare_seconds_ = std::min(kMostSpare, Seconds(*deadline_ - launched).count() / 10);
}

std::optional<double> StopCheck::seconds_left() const {
  return deadline_ ? std::optional(Seconds(*deadline_ - Clock::now()).count()) : std::nullopt;
}

StopReason StopCheck::reason(double step_seconds, double save_seconds) {
  if (!stop_file_.empty() && Clock::now() - last_looked_ > std::chrono::milliseconds(100)) {
    last_looked_ = Clock::now();
    if (is_present(stop_file_)) return StopReason::kStopFile;
  }
#pragma omp parallel  // a signal may have been sent to one of the kernels' threads
  mark_pending_signals();
  if (stop_signal() != 0) return StopReason::kSignal;
  // One more step may be followed by the end of one save and the whole of another.
  const double margin = 1.5 * step_seconds + 2.5 * save_seconds + spare_seconds_;
  return seconds_left().value_or(margin) < margin ? StopReason::kTimeLimit : StopReason::kNone;
}

void StopCheck::honour() const {
  std::error_code ignored;
  if (!stop_file_.empty()) std::filesystem::remove(stop_file_, ignored);
}

}  // namespace weft
