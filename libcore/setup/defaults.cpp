#include "setup/defaults.hpp"

#include <algorithm>
#include <cmath>

namespace weft {
namespace {

constexpr int64_t kUsualSeqLen = 1024;
constexpr double kUsualEpochs = 3;

bool has_adapter(const Job& job) { return job.lora.rank > 0 || !job.lora.from.empty(); }

/// A rate that suits random weights ruins trained ones within a few steps.
void take_fine_tuning_defaults(Job& job) {
  Job::Optimizer& optimizer = job.optimizer;
  const double usual = job.compares_pairs() ? 1e-6 : 2e-5;
  if (!job.sets("optimizer.lr")) optimizer.lr = has_adapter(job) ? (job.compares_pairs() ? 1e-5 : 2e-4) : usual;
  if (job.sets("optimizer.schedule")) return;
  optimizer.schedule = RateSchedule::kLinear;
  if (!job.sets("optimizer.warmup")) optimizer.warmup = 0.03;
  if (!job.sets("optimizer.min_lr")) optimizer.min_lr = optimizer.lr / 10;  // so that the last step is not wasted
}

void take_schedule_of(const Job& earlier, Job& job) {
  const Job::Optimizer& before = earlier.optimizer;
  Job::Optimizer& optimizer = job.optimizer;
  if (!job.sets("optimizer.name")) optimizer.kind = before.kind;
  if (!job.sets("optimizer.lr")) optimizer.lr = before.lr;
  if (!job.sets("optimizer.schedule")) optimizer.schedule = before.schedule;
  if (!job.sets("optimizer.warmup")) optimizer.warmup = before.warmup;
  if (!job.sets("optimizer.min_lr") && optimizer.schedule == before.schedule && before.lr > 0)
    optimizer.min_lr = before.min_lr * (optimizer.lr / before.lr);
}

double tokens_in_a_row(const Job& job, const Dataset& rows) {
  const std::vector<double> weights = source_weights(job);
  double tokens = 0;
  double all = 0;
  for (size_t i = 0; i < rows.paths().size(); ++i) {
    const RowRange& path = rows.paths()[i];
    const double weight = weights.empty() ? static_cast<double>(path.rows) : weights[i];
    all += weight;
    if (path.rows > 0) tokens += weight * static_cast<double>(path.tokens) / static_cast<double>(path.rows);
  }
  return tokens / all;
}

/// A place in a run.
struct Mark {
  int64_t step = 0, rows = 0;
};

/// The last step of a run whose length counts from `first`, and that has come as far as `now`, perhaps by other
/// batches.
int64_t last_step(const Job& job, const Dataset& rows, Mark first, Mark now) {
  if (job.sets("train.steps")) return job.train.steps;
  if (job.train.epochs == 0 && job.train.tokens == 0) return first.step + Job().train.steps;
  const double wanted = job.train.tokens > 0 ? static_cast<double>(job.train.tokens) / tokens_in_a_row(job, rows)
                                             : std::round(job.train.epochs * static_cast<double>(rows.rows()));
  const double left = (wanted - static_cast<double>(now.rows - first.rows)) / static_cast<double>(job.train.batch);
  return now.step + std::llround(std::clamp(std::ceil(left), now.step == first.step ? 1.0 : 0.0, 1e12));
}

/// Whether a branch has the very length and schedule of the run that it leaves before the end, as when it is to pass
/// over a bad batch. Then it goes on with those.
bool replays(Job job, const Dataset& rows, const Origin& origin) {
  const RunRecord& saved = origin.record.value();
  const Job& earlier = origin.job.value();
  job.train.first_step = saved.first_step;
  job.train.steps = last_step(job, rows, {saved.first_step, saved.first_row}, {saved.step, saved.rows_taken});
  resolve_schedule(job);
  const auto schedule = [](const Job& own) {
    const Job::Optimizer& optimizer = own.optimizer;
    return std::tie(own.train.steps, optimizer.lr, optimizer.schedule, optimizer.warmup, optimizer.decay_steps,
                    optimizer.min_lr);
  };
  return saved.step < earlier.train.steps && schedule(job) == schedule(earlier) &&
         (job.sets("train.steps") || saved.data_checksum == fmt::format("{:016x}", rows.checksum()));
}

}  // namespace

int64_t first_seq_len(const Job& job, const ModelSpec& model, const Origin& origin) {
  if (model.task.reads_images()) return model.context;
  const bool goes_on = origin.job && (origin.is_own || job.train.init == Init::kFull);
  return job.data.seq_len.value_or(goes_on ? origin.job->data.seq_len.value() : std::min(model.context, kUsualSeqLen));
}

int64_t fitting_seq_len(const Job& job, const ModelSpec& model, int64_t longest_example, bool has_only_examples) {
  const int64_t needed = std::min(model.context, round_up(longest_example, kLengthMultiple));
  return has_only_examples && !job.data.pack ? needed : std::max(needed, job.data.seq_len.value());
}

int64_t settle_schedule(Job& job, const Dataset& rows, const Origin& origin, bool has_weights) {
  const bool goes_on = origin.record && (origin.is_own || job.train.init == Init::kFull);
  const Mark now = goes_on ? Mark{origin.record->step, origin.record->rows_taken} : Mark{};
  Mark first = goes_on ? Mark{origin.record->first_step, origin.record->first_row} : Mark{};
  if (goes_on) {
    take_schedule_of(*origin.job, job);
  } else if (has_weights || origin.record || has_adapter(job) || job.compares_pairs()) {
    take_fine_tuning_defaults(job);
  }
  // A run that took the usual number of steps keeps it, whatever its rows.
  const bool keeps_steps = origin.is_own && origin.job->train.steps == first.step + Job().train.steps;
  if (!job.sets("train.steps") && job.train.epochs == 0 && job.train.tokens == 0 && !rows.has_streams() && !keeps_steps)
    job.train.epochs = kUsualEpochs;

  const bool starts_anew = goes_on && !origin.is_own && !replays(job, rows, origin);
  if (starts_anew) first = now;
  job.train.first_step = first.step;
  job.train.steps = last_step(job, rows, first, now);
  if (goes_on && !origin.is_own && job.train.steps <= now.step) {
    job.reject("train.init_from",
               fmt::format("is at step {}, and so leaves none to take; raise train.steps, or set train.init = weights",
                           now.step));
  }
  if (starts_anew && !job.sets("optimizer.warmup")) {
    const int64_t most = job.sets("optimizer.schedule") ? 0 : (job.train.steps - first.step) / 10;
    job.optimizer.warmup = std::min(job.optimizer.warmup, static_cast<double>(most));
  }
  if (job.optimizer.schedule != RateSchedule::kConstant && job.optimizer.min_lr > job.optimizer.lr)
    job.reject("optimizer.min_lr", fmt::format("is above optimizer.lr = {}; lower it", job.optimizer.lr));
  // The best checkpoint can only be one that was evaluated.
  if (!job.sets("eval.every") && origin.is_own) job.eval.every = origin.job->eval.every;
  if (!job.sets("eval.every") && !origin.is_own && job.train.epochs > 0)
    job.eval.every = std::min(job.eval.every, ceil_div(rows.rows(), job.train.batch));
  job.train.epochs = 0;
  job.train.tokens = 0;
  return first.rows;
}

}  // namespace weft
