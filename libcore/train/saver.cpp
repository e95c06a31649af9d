#include "train/saver.hpp"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "simulate/forecast.hpp"

namespace weft {
namespace {

int64_t multiples_between(int64_t every, int64_t after, int64_t before) {
  return every > 0 ? (before - 1) / every - after / every : 0;
}

}  // namespace

Saver::Saver(const World& world, const Setup& setup, const RankState& state, const std::optional<RunLock>& lock,
             Console& console)
    : world_(world),
      job_(setup.planned.job),
      state_(state),
      lock_(lock),
      console_(console),
      checkpoint_bytes_(checkpoint_bytes(setup.planned)),
      hints_(hints_for(checkpoint_bytes_, job_.output.io_hints)),
      snapshot_bytes_(setup.planned.snapshot_bytes()) {
  world.together([&] {
    if (setup.planned.takes_snapshots) snapshot_ = state.arena.device().allocate_host(snapshot_bytes_);
  });
  if (snapshot_)
    touching_ = std::async(std::launch::async, [this] { std::memset(snapshot_.get(), 0, snapshot_bytes_); });
}

void Saver::check_disk(int64_t step, double seconds) {
  constexpr int64_t kBytesBesideTensors = 1 << 16;
  world_.on_root([&] {
    const Job::Output& output = job_.output;
    if (!longest_seconds_) longest_seconds_ = read_save_seconds(output.dir);
    std::error_code unknown;
    const std::filesystem::space_info space = std::filesystem::space(checkpoints_folder(output.dir), unknown);
    if (unknown || space.capacity == 0) return;
    const auto free = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
    const int64_t each = checkpoint_bytes_ + kBytesBesideTensors;
    const int64_t milestones = multiples_between(output.keep_every, step, job_.train.steps);
    const bool saves_by_time = output.checkpoint_minutes > 0 && (output.checkpoint_minutes < kUsualCheckpointMinutes ||
                                                                 seconds > 60 * output.checkpoint_minutes);
    const int64_t best =
        job_.data.eval.empty() ? 0 : std::min<int64_t>(1, multiples_between(job_.eval.every, step, job_.train.steps));
    const int64_t to_come =
        best + (saves_by_time ? output.keep + 1
                              : 1 + milestones + multiples_between(output.checkpoint_every, step, job_.train.steps));
    const int64_t rotating = std::ssize(rotating_steps(output.dir, step, output.keep_every));
    const int64_t more = std::clamp<int64_t>(output.keep + 1 + best - rotating, 1, to_come);
    if (free / each < more) {
      refuse("{}: its disk has {} free, but the run needs room for {} of {}; free some, {}or use another output.dir",
             output.dir.string(), format_bytes(free), counted(more, "more checkpoint"), format_bytes(each),
             more > 1 && output.keep > 1 ? "lower output.keep, " : "");
    }
    if (free / each < std::min(to_come, more + milestones)) {
      console_.notice(fmt::format("the disk has room for {}, but output.keep_every will keep {}",
                                  counted(free / each, "checkpoint"), with_commas(milestones)));
    }
  });
}

bool Saver::is_due_by_steps(int64_t step) const {
  const auto is_multiple_of = [&](int64_t every) { return every > 0 && step % every == 0; };
  return is_multiple_of(job_.output.checkpoint_every) || is_multiple_of(job_.output.keep_every);
}

bool Saver::is_due_by_time(double step_seconds) const {
  return job_.output.checkpoint_minutes > 0 &&
         seconds_since(last_begun_) + step_seconds >= 60 * job_.output.checkpoint_minutes;
}

double Saver::expected_seconds() const {
  constexpr double kSlowDisk = 2e8;
  return longest_seconds_.value_or(0.2 +
                                   static_cast<double>(checkpoint_bytes_) / (kSlowDisk * std::sqrt(world_.size())));
}

void Saver::check_lock() const {
  world_.on_root([&] { lock_.value().check(); });
}

void Saver::save(const RunRecord& record, bool may_go_on) {
  finish();
  state_.progress->begin("saving");
  last_begun_ = Clock::now();
  check_lock();
  pending_best_ = record.best;
  const Path path = checkpoint_path(job_.output.dir, record.step);
  if (may_go_on && snapshot_) {
    touching_.wait();
    background_.emplace(world_, state_, record, path, hints_,
                        std::span(static_cast<float*>(snapshot_.get()), snapshot_bytes_ / sizeof(float)));
    pending_ = {record.step, true, seconds_since(last_begun_), seconds_since(last_begun_)};
    return;
  }
  for (Save blocking(world_, state_, record, path, hints_); !blocking.advance();) check_lock();
  conclude({record.step, false, seconds_since(last_begun_), seconds_since(last_begun_)});
}

void Saver::advance() {
  if (!background_) return;
  state_.progress->begin("saving");
  const Clock::time_point start = Clock::now();
  check_lock();
  const bool is_named = background_->advance();
  pending_.stall_seconds += seconds_since(start);
  if (!is_named) return;
  pending_.seconds = std::max(pending_.seconds + background_->seconds(), pending_.stall_seconds);
  background_.reset();
  conclude(pending_);
}

void Saver::finish() {
  while (background_) advance();
}

void Saver::conclude(const SaveTimes& times) {
  constexpr size_t kMostListed = 100;
  const Job::Output& output = job_.output;
  longest_seconds_ = saves_.empty() ? times.seconds : std::max(longest_seconds_.value_or(0), times.seconds);
  if (saves_.size() == kMostListed) saves_.erase(saves_.begin());
  saves_.push_back(times);
  const BestCheckpoint former = std::exchange(best_, pending_best_);
  world_.on_root([&] {
    const Path beaten = checkpoint_path(output.dir, former.step);
    if (former.is_extra && former.step != best_.step && is_present(beaten) && !is_milestone(beaten))
      std::filesystem::remove(beaten);
    prune_checkpoints(output.dir, times.step, output.keep, output.keep_every, best_.step, best_.is_extra);
  });
  console_.line(
      fmt::format("saved {} in {:.1f}s{}", checkpoint_path(output.dir, times.step).string(), times.seconds,
                  times.is_background ? fmt::format(", of which training waited {:.2f}s", times.stall_seconds) : ""));
}

}  // namespace weft
