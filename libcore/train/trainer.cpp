#include "train/trainer.hpp"

#include <cmath>
#include <functional>
#include <set>

#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "job/keys.hpp"
#include "launch/checked_device.hpp"
#include "launch/peak.hpp"
#include "simulate/forecast.hpp"
#include "supervise/failure.hpp"
#include "supervise/stragglers.hpp"
#include "train/batch.hpp"
#include "train/evaluation.hpp"
#include "train/feed.hpp"
#include "train/resume.hpp"
#include "train/start.hpp"
#include "train/summary.hpp"
#include "train/trace.hpp"

namespace weft {
namespace {

constexpr const char* kBetweenSteps = "waiting for the others between steps";

/// Ranks of one pipeline rank have the same work, if their replicas have as many of the batch's rows, and the same
/// experts.
int64_t work_group(const Program& program, int rank, int64_t batch) {
  const int64_t rows = std::ranges::count_if(places_of(program, rank), [&](int64_t place) { return place < batch; });
  Axes telling = program.mesh.expert_axes();
  telling.push_back(program.mesh.axis(kPipelineAxis));
  return rows * program.mesh.ranks() + program.mesh.coordinate(rank, telling);
}

class Trainer {
 public:
  Trainer(const World& world, const Hardware& hardware, const Setup& setup, const Origin& origin,
          std::optional<RunLock>& lock, const Supervision& supervision, Console& console)
      : world_(world),
        hardware_(hardware),
        setup_(setup),
        origin_(origin),
        job_(setup.planned.job),
        program_(setup.planned.training),
        console_(console),
        progress_(supervision.progress),
        watchdog_(supervision.watchdog),
        lock_(lock),
        notices_(setup.planned.notices),
        device_(make_checked_device(world, program_, std::bind_front(&Hardware::make_device, &hardware), notices_)),
        peak_flops_(peak_flops(*device_, program_.target, precision_of(job_, program_.target.device), hardware.gpu())),
        transport_(hardware.connect(*device_, setup.planned)),
        arena_(*device_, setup.planned.arena_bytes(program_.mesh.coordinate(world.rank(), kPipelineAxis)),
               hardware.make_store(*device_, setup.planned)),
        training_(program_, world.rank(), arena_, transport_.get()),
        state_{program_, world.rank(), arena_, &progress_},
        saver_(world, setup, state_, lock, console),
        stragglers_(world, work_group(program_, world.rank(), job_.train.batch), program_.target.is_gpu()),
        skipped_steps_(skipped_steps(job_)),
        fullest_arena_(setup.planned.peak_bytes()),
        token_flops_(model_flops(setup.planned.forward) * program_.microbatches /
                     static_cast<double>(rows_per_run(program_) * setup.planned.job.row_tokens)) {
    world.together([&] { record_ = initial_record(setup); });
    if (setup.planned.plan.offloads_to_files && is_in_memory(job_.memory.offload_dir))
      notices_.emplace_back("the files of memory.offload_dir are in memory, so offloading saves nothing; name a disk");
    training_.report_to(progress_);
    if (setup.planned.evaluation)
      evaluation_.emplace(*setup.planned.evaluation, world.rank(), arena_, transport_.get()).report_to(progress_);
    if (setup.planned.scoring)
      scoring_.emplace(*setup.planned.scoring, world.rank(), arena_, transport_.get()).report_to(progress_);
  }

  TrainingResult run(const Inspection& inspection, StopCheck& stop_check) {
    if (!inspection.trace_file.empty()) trace_.emplace(world_, program_.mesh, inspection.trace_file);
    progress_.begin("loading");
    const LoadedState loaded = load_state(world_, setup_, origin_, state_, lock_, console_, record_);
    if (loaded.resumed_best) saver_.go_on_from(*loaded.resumed_best);
    announce(loaded.source);
    TrainingResult result{record_.step, record_.step, std::nullopt, checkpoint_path(job_.output.dir, record_.step)};
    if (record_.step >= job_.train.steps) {
      console_.line(fmt::format("the run is already at step {}; raise train.steps to go on", record_.step));
      result.best = record_.best;
      world_.on_root([&] { conclude_earlier_launch(); });
      return result;
    }
    feed_.emplace(setup_, world_.rank(), record_.data_place, record_.rows_taken);
    begin_run(stop_check);
    for (bool is_last = false; !is_last;) {
      const Clock::time_point start = Clock::now();
      // The first step also loads kernels and touches the arena's pages, so it is timed only if it is the last too.
      const bool is_timed = record_.step > result.resumed_from || record_.step + 1 == job_.train.steps;
      result.last = step_and_log(inspection, is_timed);
      last_step_seconds_ = seconds_since(start);
      longest_step_ = std::max(longest_step_, last_step_seconds_);
      const Agreement agreed = agree(stop_check);
      result.stop = record_.step < job_.train.steps ? agreed.stop : StopReason::kNone;
      is_last = record_.step == job_.train.steps || result.stop != StopReason::kNone;
      if (agreed.save_can_advance) saver_.advance();
      // Weights that give no finite gradient must not push out the checkpoints from before.
      is_save_due_ = is_save_due_ || saver_.is_due_by_steps(record_.step) || agreed.save_is_due;
      const bool is_due = is_last || (is_save_due_ && record_.nonfinite_streak == 0);
      if (becomes_best(*result.last, !is_due) || is_due) save(!is_last);
      // The second step shows how long the run will be.
      if (record_.step == result.resumed_from + 2 && !is_last)
        saver_.check_disk(record_.step,
                          result.last->step_seconds * static_cast<double>(job_.train.steps - record_.step));
    }
    end_run(result, stop_check);
    if (inspection.profiles) console_.line(profile_.table());
    return result;
  }

 private:
  /// What every rank must see alike after a step.
  struct Agreement {
    StopReason stop;
    bool save_is_due, save_can_advance;
  };

  /// Every rank has the same held-out loss.
  bool becomes_best(const StepMetrics& metrics, bool is_extra) {
    BestCheckpoint& best = record_.best;
    const double loss = metrics.eval ? metrics.eval->loss : NAN;
    if (!std::isfinite(loss) || (best.step > 0 && loss >= best.loss)) return false;
    best = {metrics.step, loss, is_extra, best.held_out};
    return true;
  }

  Agreement agree(StopCheck& stop_check) {
    const StopReason own = stop_check.reason(longest_step_, saver_.expected_seconds());
    std::array<uint64_t, 6> votes{
        0, 0, 0, 0, saver_.is_due_by_time(last_step_seconds_) ? 1U : 0, saver_.is_busy() ? 1U : 0};
    votes.at(static_cast<size_t>(own)) = 1;
    progress_.begin(kBetweenSteps, true);
    world_.sum(votes);
    StopReason stop = StopReason::kStopFile;
    while (votes.at(static_cast<size_t>(stop)) == 0) stop = static_cast<StopReason>(static_cast<int>(stop) - 1);
    return {stop, votes[4] > 0, votes[5] == 0};
  }

  void clear_remains() const {
    clear_failure(job_.output.dir);
    watchdog_.clear_earlier();
  }

  /// The launch that saved the last step may have been killed before it said so.
  void conclude_earlier_launch() const {
    if (!is_present(job_.output.dir / "status.json"))
      write_status(job_.output.dir, record_.step, "", saver_.expected_seconds());
    clear_remains();
  }

  void begin_run(const StopCheck& stop_check) {
    check_shared(world_, checkpoints_folder(job_.output.dir), origin_.is_own);
    saver_.check_disk(record_.step);
    world_.on_root([&] {
      Job kept = job_;
      keep_layout(setup_.layout, kept);
      write_job_file(job_.output.dir, job_.file, to_toml(kept));
      metrics_.emplace(job_.output.dir, record_.step);
      if (const auto notice = keep_data_index(setup_)) console_.notice(*notice);
      std::filesystem::remove(job_.output.dir / "status.json");
      clear_remains();
    });
    if (const std::optional<double> left = stop_check.seconds_left())
      console_.line(fmt::format("limit   it will save and stop within {}", format_duration(std::max(0.0, *left))));
  }

  void end_run(TrainingResult& result, const StopCheck& stop_check) {
    result.step = record_.step;
    result.checkpoint = checkpoint_path(job_.output.dir, record_.step);
    result.profile = profile_.per_step();
    result.saves = saver_.saves();
    result.best = record_.best;
    result.trace_fault = trace_ && trace_->steps() > 0 ? trace_->write() : trace_fault_;
    world_.on_root([&] {
      write_status(job_.output.dir, record_.step, to_string(result.stop), saver_.expected_seconds());
      stop_check.honour();
      clear_remains();
    });
    if (record_.best.step > 0) {
      console_.line(fmt::format("best    {} has the lowest held-out loss, {:.4f}; weft-ckpt export --best takes it",
                                checkpoint_path(job_.output.dir, record_.best.step).string(), record_.best.loss));
    }
    if (result.stop != StopReason::kNone)
      console_.line(fmt::format("stopped after step {} for the {}; the same command resumes", record_.step,
                                to_string(result.stop)));
  }

  StepMetrics step_and_log(const Inspection& inspection, bool is_timed) {
    const bool is_passed_over = std::ranges::any_of(
        skipped_steps_, [next = record_.step + 1](const auto& range) { return range[0] <= next && next <= range[1]; });
    training_.set_timed((is_timed && (inspection.profiles || trace_)) ||
                        (program_.target.is_gpu() && stragglers_.times_next_step()));
    StepMetrics metrics = is_passed_over ? pass_over_step() : step();
    metrics.allocated_bytes = fullest_arena_;
    record_.step = metrics.step;
    record_.rows_taken += job_.train.batch;
    record_.data_place = feed_->place();
    record_.tokens_taken = metrics.tokens_so_far = record_.tokens_taken.value() + metrics.tokens;
    metrics.epoch =
        static_cast<double>(record_.rows_taken - record_.first_row) / static_cast<double>(record_.data_rows);
    record_.steps_skipped += metrics.skipped != nullptr ? 1 : 0;
    if (!is_passed_over) {
      record_.nonfinite_streak = metrics.skipped != nullptr ? record_.nonfinite_streak + 1 : 0;
      if (is_timed && inspection.profiles) profile_.add_step(training_.timed_work());
      if (is_timed && trace_) extend_trace();
      for (const std::string& notice : stragglers_.add_step(training_.compute_seconds() / computed_share_))
        console_.notice(notice);
      metrics.stragglers = stragglers_.found();
    }
    const bool is_eval_due =
        record_.step == job_.train.steps || (job_.eval.every > 0 && record_.step % job_.eval.every == 0);
    if (evaluation_ && is_eval_due)
      metrics.eval = evaluate(world_, setup_, *evaluation_, scoring_ ? &*scoring_ : nullptr, job_.eval.rows, progress_);
    if (metrics.eval && metrics.eval->targets == 0) metrics.eval.reset();
    progress_.begin("writing the log");
    if (metrics_) metrics_->append(metrics);
    // Passes are captured, and cuDNN is given room for more documents, once the run is under way.
    for (const std::string& notice : device_->notices()) {
      if (device_notices_.insert(notice).second) console_.notice(notice);
    }
    if (metrics.skipped == nullptr) {
      console_.progress(metrics, job_.train.steps,
                        setup_.planned.model.task.reads_images() ? setup_.planned.job.seq_len : 0);
    } else if (is_passed_over) {
      console_.notice(fmt::format("step {} is skipped, as data.skip_steps asks", metrics.step));
    } else {
      answer_nonfinite(metrics);
    }
    return metrics;
  }

  /// An optimizer does nothing with a gradient that is not finite.
  void answer_nonfinite(const StepMetrics& metrics) {
    const std::string what =
        fmt::format("step {} has loss {} and gradient norm {}", metrics.step, metrics.loss, metrics.grad_norm);
    const bool has_updated = std::isfinite(metrics.grad_norm);
    if (record_.nonfinite_streak < job_.train.nonfinite_limit && !has_updated)
      return console_.notice(what + ", so it is skipped");
    saver_.finish();
    throw SharedFailure(
        fmt::format(
            "{}{}, so the run stops, with its checkpoints untouched; lower optimizer.lr, pass over those rows with "
            "data.skip_steps, or branch from an earlier checkpoint with train.init_from",
            what, has_updated ? "" : fmt::format(", which makes {} in a row", record_.nonfinite_streak)),
        kExitFailure);
  }

  void announce(const std::string& start) {
    console_.line(summary(setup_, device_->description() + ", " + hardware_.reason(), transport_.get()));
    world_.on_root([&] {
      if (const std::string row = first_row(setup_, console_.has_colour()); !row.empty()) console_.line(row);
    });
    console_.line(fmt::format("run     {}, {}", job_.output.dir.string(), start));
    for (const auto& notices :
         {notices_, device_->notices(), transport_ ? transport_->notices() : decltype(notices_){}}) {
      for (const std::string& notice : notices) console_.notice(notice);
    }
    for (const std::string& notice : device_->notices()) device_notices_.insert(notice);
  }

  void extend_trace() {
    trace_->add_step(record_.step, training_.timed_start(), training_.timed_work());
    if (trace_->steps() < Trace::kSteps && record_.step < job_.train.steps) return;
    trace_fault_ = trace_->write();
    if (!trace_fault_.empty()) console_.notice("the trace is lost, and the run goes on: " + trace_fault_);
    trace_.reset();
  }

  StepMetrics pass_over_step() {
    feed_->pass_over_step();
    return {.step = record_.step + 1, .loss = NAN, .grad_norm = NAN, .skipped = "data.skip_steps"};
  }

  StepMetrics step() {
    const Clock::time_point start = Clock::now();
    progress_.begin("reading rows");
    const BatchCounts own = feed_->fill(training_);
    computed_share_ = own.computed_share;
    progress_.begin(kBetweenSteps, true);
    StepMetrics metrics{.step = record_.step + 1,
                        .lr = learning_rate(job_, record_.step + 1),
                        .tokens = over_replicas(world_, program_, own.tokens),
                        .targets = over_replicas(world_, program_, own.targets),
                        .data_wait_seconds = feed_->waited_seconds()};
    const double per_target = metrics.targets > 0 ? 1 / static_cast<double>(metrics.targets) : 0;
    StepTotals totals =
        training_.run({static_cast<uint64_t>(job_.train.seed), metrics.step, static_cast<float>(per_target), metrics.lr,
                       record_.steps_skipped, 1 / static_cast<float>(std::max<int64_t>(1, metrics.tokens))});
    metrics.experts = take_expert_metrics(totals, program_, metrics.tokens);
    for (const auto& [name, sum] : totals.sums) {
      if (name != kLossName) metrics.scores[name] = sum / static_cast<double>(std::max<int64_t>(1, metrics.targets));
    }
    metrics.loss = totals.sums.at(kLossName) * per_target;
    metrics.grad_norm = std::sqrt(totals.squared_gradient);
    if (!std::isfinite(metrics.loss) || !std::isfinite(metrics.grad_norm)) metrics.skipped = "not finite";
    metrics.step_seconds = seconds_since(start);
    metrics.mfu =
        token_flops_ * static_cast<double>(metrics.tokens) / (metrics.step_seconds * world_.size() * peak_flops_);
    return metrics;
  }

  void save(bool may_go_on) {
    progress_.begin("saving");
    if (metrics_) metrics_->sync();  // no checkpoint may be ahead of the log
    saver_.save(record_, may_go_on);
    is_save_due_ = false;
  }

  const World& world_;
  const Hardware& hardware_;
  const Setup& setup_;
  const Origin& origin_;
  const Job& job_;
  const Program& program_;
  Console& console_;
  Progress& progress_;
  const Watchdog& watchdog_;
  std::optional<RunLock>& lock_;  ///< held on the root alone
  std::vector<std::string> notices_;
  std::set<std::string> device_notices_;  ///< that have been printed
  std::unique_ptr<Device> device_;
  double peak_flops_;
  std::unique_ptr<Transport> transport_;
  Arena arena_;
  Executor training_;
  std::optional<Executor> evaluation_, scoring_;
  Profile profile_;
  std::optional<Trace> trace_;
  RankState state_;
  Saver saver_;
  StragglerWatch stragglers_;
  std::optional<Feed> feed_;
  std::vector<std::array<int64_t, 2>> skipped_steps_;
  RunRecord record_;
  int64_t fullest_arena_;
  double token_flops_;  ///< of the model's own products
  std::string trace_fault_;
  double last_step_seconds_ = 0, longest_step_ = 0;  ///< with their evaluation
  double computed_share_ = 1;                        ///< of the last step, without the padding that this rank left out
  bool is_save_due_ = false;
  std::optional<MetricsFile> metrics_;  ///< on the root alone
};

}  // namespace

TrainingResult train(const World& world, Job job, const LayerTypes& types, const LayoutRequest& layout,
                     const Inspection& inspection, const Supervision& supervision, Console& console) {
  StopCheck stop_check(job, world.is_root(), supervision.launched);
  const Hardware hardware(world, job);
  // A live job would prune the checkpoint that this one is about to read.
  std::optional<RunLock> lock;
  bool has_checkpoints = false;
  world.on_root([&] { has_checkpoints = !checkpoint_steps(job.output.dir).empty(); });
  if (world.sum(has_checkpoints ? 1 : 0) > 0) {
    claim_folder(world, job, lock);
    check_shared(world, job.output.dir, true);
  }
  const Origin origin = find_origin(world, job);
  const Setup setup = set_up(world, hardware, std::move(job), types, origin, layout, inspection.dump_folder);
  return Trainer(world, hardware, setup, origin, lock, supervision, console).run(inspection, stop_check);
}

}  // namespace weft
