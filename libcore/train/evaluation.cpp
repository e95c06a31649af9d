#include "train/evaluation.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/run_folder.hpp"
#include "train/feed.hpp"
#include "train/objective.hpp"
#include "train/resume.hpp"

namespace weft {
namespace {

/// Empty for the model's own weights.
Path checkpoint_to_evaluate(const World& world, const Job& job) {
  Path path;
  world.on_root([&] {
    const bool has_run = !job.output.dir.empty() && !checkpoint_steps(job.output.dir).empty();
    if (has_run || !job.train.init_from.empty())
      path = checkpoints_at(has_run ? job.output.dir : job.train.init_from).back();
  });
  return world.broadcast(path.string());
}

PieceReader own_weights(const Setup& setup, std::vector<std::string>& notices) {
  if (std::optional<PieceReader> published = published_weights(setup, notices)) return std::move(*published);
  notices.emplace_back("there is no checkpoint, and the model has no weights, so these are random ones");
  return random_weights(setup.planned.job.train.seed);
}

/// Each row's label and probabilities. Every rank holds the whole classifier for this, and takes rows in turn.
void write_predictions(const World& world, const Setup& setup, Device& device, const Path& checkpoint, int64_t rows,
                       const Path& file) {
  const PlannedJob& planned = setup.planned;
  const Program program = plan_logits(planned.model,
                                      {Purpose::kSampling, planned.plan.micro_batch, planned.job.data.seq_len.value(),
                                       precision_of(planned.job, planned.plan.target.device)},
                                      planned.plan.target);
  const Stage& stage = program.stages.front();
  Arena arena(device, stage.arena_bytes);
  Executor executor(program, 0, arena, nullptr);
  const int64_t first = rows * world.rank() / world.size();
  const int64_t end = rows * (world.rank() + 1) / world.size();
  const std::vector<std::string> names = Config(setup.config, "").label_names();
  const auto name_of = [&](int64_t label) {
    return label < std::ssize(names) && names[label] != std::to_string(label) ? Json(names[label]) : Json(label);
  };
  std::string lines;
  world.together([&] {
    std::vector<std::string> notices;
    fill_state(
        {program, 0, arena}, &Chunk::master,
        checkpoint.empty() ? own_weights(setup, notices) : weights_in(std::make_shared<const Checkpoint>(checkpoint)));
    std::vector<float> logits(planned.model.task.labels);
    for (int64_t row = first; row < end; ++row) {
      const int64_t place = (row - first) % program.micro_batch;
      if (place == 0) {
        fill_batch(executor, end - row, [&](int64_t own) { return held_out_row(setup, row + own); });
        executor.run({});
      }
      arena.read({stage.offset_of(stage.logits)}, stage.logits.type.dtype,
                 place * stage.logits.type.elements() / program.micro_batch, logits);
      const auto best = std::ranges::max_element(logits);
      double sum = 0;
      for (const float logit : logits) sum += std::exp(logit - *best);
      Json line{{"row", row}, {"prediction", name_of(best - logits.begin())}};
      if (const int32_t label = held_out_row(setup, row).targets.front(); label != kNoTarget)
        line["label"] = name_of(label);
      for (const float logit : logits)
        line["probabilities"].push_back(std::round(std::exp(logit - *best) / sum * 1e6) / 1e6);
      lines += dump_json(line) + "\n";
    }
  });
  const std::vector<std::string> all = world.gather_on_root(lines);
  world.on_root([&] { write_atomically(file, join(all, "")); });
}

}  // namespace

Evaluation evaluate(const World& world, const Setup& setup, Executor& executor, int64_t most_rows, Progress& progress) {
  const Program& program = executor.program();
  Evaluation found{most_rows > 0 ? std::min(most_rows, setup.eval_rows->rows()) : setup.eval_rows->rows()};
  double hits = 0;
  for (int64_t first = 0; first < found.rows; first += rows_per_run(program)) {
    progress.begin("reading rows");
    found.targets += fill_batch(executor, found.rows - first, [&](int64_t place) {
                       return held_out_row(setup, first + place);
                     }).targets;
    const StepTotals totals = executor.run({});
    found.loss += totals.loss;
    hits += totals.hits;
  }
  // Every rank of a replica counts the same rows.
  found.targets = world.sum(found.targets) / (world.size() / program.mesh.size(kDataAxis));
  const auto targets = static_cast<double>(std::max<int64_t>(1, found.targets));
  found.loss /= targets;
  if (setup.planned.model.task.kind == TaskKind::kClassification) found.accuracy = hits / targets;
  return found;
}

EvaluationResult evaluate_only(const World& world, Job job, const LayerTypes& types, const Path& predictions,
                               Console& console) {
  const Path checkpoint = checkpoint_to_evaluate(world, job);
  const Hardware hardware(world, job);
  world.together([&] {
    if (job.data.eval.empty() && job.data.train.empty())
      job.reject("data.eval", "is not set; name the rows to evaluate on");
    if (checkpoint.empty()) {
      resolve_objective(job);
    } else {
      job.model.label_names = Config(Checkpoint(checkpoint).record().config, checkpoint.string()).label_names();
    }
    if (job.data.eval.empty()) job.data.eval = job.data.train;
    job.train.epochs = 0;
  });
  const Setup setup = set_up_evaluation(world, hardware, job, types);
  const Program& program = setup.planned.training;
  EvaluationResult result{{}, checkpoint.empty() ? model_folder(job.model.path).string() : checkpoint.string()};
  if (setup.planned.model.task.kind == TaskKind::kClassification)
    result.predictions = predictions.empty() ? job.output.dir / "predictions.jsonl" : predictions;
  world.on_root([&] {
    if (result.predictions.empty() && !predictions.empty())
      refuse("command line: --predictions is for a classifier; remove it");
    if (!result.predictions.empty() && predictions.empty() && !job.output.dir.empty())
      make_output_folder(job.output.dir, "output.dir");
    if (!result.predictions.empty()) check_can_write(result.predictions, "the file of predictions");
  });

  const std::unique_ptr<Device> device = hardware.make_device(program.target);
  {
    const std::unique_ptr<Transport> transport = hardware.connect(*device, setup.planned);
    Arena arena(*device, program.stage_of(world.rank()).arena_bytes);
    Executor executor(program, world.rank(), arena, transport.get());
    std::vector<std::string> notices = setup.planned.notices;
    if (checkpoint.empty()) {
      world.together([&] { fill_state({program, world.rank(), arena}, &Chunk::master, own_weights(setup, notices)); });
    } else {
      restore_from(world, setup, {program, world.rank(), arena}, checkpoint, 1);
    }
    for (const std::string& notice : notices) console.notice(notice);
    Progress progress;
    result.evaluation =
        evaluate(world, setup, executor, job.places.contains("eval.rows") ? job.eval.rows : 0, progress);
  }
  if (!result.predictions.empty())
    write_predictions(world, setup, *device, checkpoint, result.evaluation.rows, result.predictions);
  return result;
}

}  // namespace weft
