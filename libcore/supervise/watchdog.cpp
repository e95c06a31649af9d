#include "supervise/watchdog.hpp"

#include <algorithm>
#include <csignal>
#include <future>
#include <random>

#include "base/text.hpp"
#include "runtime/node.hpp"
#include "supervise/failure.hpp"
#include "supervise/stopping.hpp"

namespace weft {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kTick = 0.1;
/// Each judge reads every rank's file, so there are only about this many, spread over the hosts.
constexpr int kJudges = 8;
/// How long after the timeout a rank goes by itself alone. The launcher must be gone 30 s after the timeout.
constexpr double kGrace = 17;

void say(const std::string& text) {
  std::fputs((text + "\n").c_str(), stderr);
  std::fflush(stderr);
}

/// The rank that has the message gets time to print it, before its launcher hears of a failure.
[[noreturn]] void leave_after_the_message() {
  std::this_thread::sleep_for(Seconds(2));
  std::_Exit(kExitFailure);
}

int64_t nanoseconds_on(clockid_t clock) {
  timespec time{};
  return clock_gettime(clock, &time) == 0 ? time.tv_sec * 1'000'000'000 + time.tv_nsec : 0;
}

}  // namespace

Watchdog::Watchdog(const Progress& progress, Path run, double timeout)
    : progress_(progress), run_(std::move(run)), timeout_(timeout) {
  if (pthread_getcpuclockid(pthread_self(), &cpu_clock_) != 0) fail("cannot read this thread's CPU time");
  timer_ = std::thread(&Watchdog::keep_time, this);
}

/// The clerk may be stuck, and the timer then ends the process.
Watchdog::~Watchdog() {
  for (const auto& [thread, is_ending] : {std::pair{&clerk_, &ends_notes_}, {&timer_, &ends_time_}}) {
    std::unique_lock lock(mutex_);
    *is_ending = true;
    lock.unlock();
    wake_.notify_all();
    if (thread->joinable()) thread->join();
  }
}

void Watchdog::join(const World& world) {
  rank_ = world.rank();
  hosts_ = world.hosts();
  meeting_.emplace(run_, world.broadcast(fmt::format("{:08x}", std::random_device()())), rank_, world.size());
  has_joined_ = true;
  clerk_ = std::thread(&Watchdog::compare_notes, this);
}

bool Watchdog::sleep(double seconds, const bool& is_ending) {
  std::unique_lock lock(mutex_);
  return !wake_.wait_for(lock, Seconds(seconds), [&] { return is_ending; });
}

bool Watchdog::is_judge() const { return rank_ % ceil_div(std::ssize(hosts_), kJudges) == 0; }

std::string Watchdog::own_state() const {
  if (!has_joined_) return fmt::format("a rank on {} is waiting for MPI to start", host_name());
  Progress::Report doing = progress_.report(rank_);
  std::erase(doing.peers, rank_);
  std::ranges::sort(doing.peers);
  return describe_ranks({rank_}, doing.text, doing.peers);
}

void Watchdog::keep_time() {
  constexpr double kStillBeforeSignal = 0.5;
  constexpr int kMostRanksHeard = 64;
  std::optional<LauncherGuard> guard;
  uint64_t beats = 0;
  int64_t cpu_time = 0;
  double blocked_seconds = 0;
  for (bool has_answered_signal = false; sleep(kTick, ends_time_);) {
    now_ = now_ + kTick;
    const uint64_t beats_before = std::exchange(beats, progress_.beats());
    const int64_t cpu_time_before = std::exchange(cpu_time, nanoseconds_on(cpu_clock_));
    still_seconds_ = beats == beats_before ? still_seconds_ + kTick : 0;
    still_beats_ = beats;
    blocked_seconds = beats == beats_before && cpu_time == cpu_time_before ? blocked_seconds + kTick : 0;
    // When a rank dies, mpirun tells the others to end, and kills them a second later.
    const bool is_told_to_end = has_joined_ && still_seconds_ >= kStillBeforeSignal && stop_signal() == SIGTERM &&
                                progress_.report(rank_).awaits_ranks;
    if (is_told_to_end && rank_ % ceil_div(std::ssize(hosts_), kMostRanksHeard) == 0 &&
        !std::exchange(has_answered_signal, true))
      say("note: told to end while " + own_state());
    if (still_seconds_ < timeout_ / 2 && !is_told_to_end && !has_verdict_) {
      guard.reset();
    } else if (!guard) {
      guard.emplace();
    }
    if (still_seconds_ >= timeout_ + kGrace) end_if_alone_too_long(blocked_seconds);
  }
}

/// Only a rank that computes, and those that know they wait for it, get longer.
void Watchdog::end_if_alone_too_long(double blocked_seconds) {
  if (!has_joined_) end_job({own_state()});
  const double patience = std::max(3600.0, 6 * timeout_);
  const std::string& host = hosts_[rank_];
  if (!progress_.report(rank_).awaits_ranks) {
    if (blocked_seconds >= timeout_ + kGrace)
      end_job(
          {fmt::format("{}, and is blocked in a system call on {}, as on a stalled mount", own_state(), host), {host}});
    if (still_seconds_ >= patience) end_job({fmt::format("{}, on {}", own_state(), host)});
    return;
  }
  // A rank that is blocked knows more, and a few may speak for all.
  if (still_seconds_ < timeout_ + kGrace + (is_judge() ? 1 : 3)) return;
  if (now_ - last_met_ >= timeout_ / 2 + kGrace / 2)
    end_job({fmt::format("{}, and {} cannot write in {}", own_state(), host, run_.string())});
  if (still_seconds_ >= patience + timeout_) end_job({own_state()});
}

void Watchdog::compare_notes() {
  constexpr double kNearVerdict = 4;
  const double period = std::clamp(timeout_ / 20, kTick, 30.0);
  Meeting& meeting = meeting_.value();
  bool has_called = false;
  for (uint64_t serial = 1;; ++serial) {
    const bool is_near = still_seconds_ >= timeout_ - 2 * period && still_seconds_ <= timeout_ + kGrace;
    if (!sleep(is_near ? std::min(period, kNearVerdict) : period, ends_notes_)) break;
    const bool is_still = still_seconds_ >= timeout_ / 2;
    if (std::exchange(has_called, is_still) && !is_still) meeting.end();
    if (is_still) meeting.call();
    // The time is a tick old. A rank that has moved on since, into a wait, has not waited that long.
    const Progress::Report doing = progress_.report(rank_);
    if (!meeting.answer({serial, doing.beats == still_beats_ ? still_seconds_.load() : 0, doing})) continue;
    last_met_ = now_.load();
    if (meeting.has_verdict()) {
      has_verdict_ = true;
      leave_after_the_message();
    }
    if (!is_still || !is_judge()) continue;
    const auto reports = meeting.listen(now_, 0.4 * timeout_);
    if (reports.empty() || still_seconds_ < timeout_) continue;
    if (const std::optional<Hang> hang = hang_in(reports, hosts_, timeout_)) end_job(*hang);
  }
  if (has_called || rank_ == 0) meeting.end();
}

/// The folder, and the output too, may block for good. So other threads try each, and the process ends regardless.
void Watchdog::end_job(const Hang& hang) {
  if (has_verdict_.exchange(true)) leave_after_the_message();
  const std::string message = fmt::format(
      "weft-train: the job has hung for {}: {}. Run it again to resume; if it was only slow, raise train.hang_timeout",
      format_duration(still_seconds_), hang.state);
  const auto speak = [&] {
    if (!has_spoken_.exchange(true)) say(message);
  };
  std::atomic<bool> is_first = true;
  const auto recording = std::async(std::launch::async, [&] {
    is_first = !has_joined_ || meeting_.value().claim_verdict();
    if (!is_first) return;
    speak();
    record_failure(run_, message, hang.hosts);
  });
  const bool is_recorded = recording.wait_for(Seconds(1.5)) == std::future_status::ready;
  if (!is_first) leave_after_the_message();
  if (is_recorded) std::_Exit(kExitFailure);
  const auto speaking = std::async(std::launch::async, speak);
  speaking.wait_for(Seconds(0.5));
  std::_Exit(kExitFailure);
}

}  // namespace weft
