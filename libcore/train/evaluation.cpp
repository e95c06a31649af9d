#include "train/evaluation.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/run_folder.hpp"
#include "train/feed.hpp"
#include "train/held_out.hpp"
#include "train/resume.hpp"

namespace weft {
namespace {

PieceReader own_weights(const Setup& setup, std::vector<std::string>& notices) {
  if (std::optional<PieceReader> published = published_weights(setup, notices)) return std::move(*published);
  notices.emplace_back("there is no checkpoint, and the model has no weights, so these are random ones");
  return random_weights(setup.planned.job.train.seed);
}

/// Each row's label and probabilities. Every rank holds the whole classifier for this, and takes rows in turn.
void write_predictions(const World& world, const Setup& setup, Device& device, const Path& checkpoint,
                       int64_t most_rows, const Path& file) {
  std::vector<int64_t> indices;
  for (const SampledSource& source : sample_sources(*setup.eval_rows, most_rows)) {
    for (int64_t place = 0; place < source.taken; ++place) indices.push_back(source.index_of(place));
  }
  const int64_t rows = std::ssize(indices);
  const PlannedJob& planned = setup.planned;
  const Program program = plan_logits(planned.model,
                                      {Purpose::kSampling, planned.plan.micro_batch, planned.job.seq_len,
                                       precision_of(planned.job, planned.plan.target.device)},
                                      planned.plan.target);
  const Objective& objective = *planned.model.task.objective;
  const PipelineRank& pp_rank = program.pp_ranks.front();
  Arena arena(device, pp_rank.arena_bytes);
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
        {program, 0, arena}, kMaster,
        checkpoint.empty() ? own_weights(setup, notices) : weights_in(std::make_shared<const Checkpoint>(checkpoint)));
    std::vector<float> logits(planned.model.task.labels);
    for (int64_t row = first; row < end; ++row) {
      const int64_t place = (row - first) % program.micro_batch;
      if (place == 0) {
        fill_batch(executor, objective, end - row,
                   [&](int64_t own) { return held_out_row(setup, indices[row + own]); });
        executor.run({});
      }
      arena.read({pp_rank.offset_of(pp_rank.logits)}, pp_rank.logits.type.dtype,
                 place * pp_rank.logits.type.elements() / program.micro_batch, logits);
      const Prediction prediction = objective.predict(logits);
      const Row own = held_out_row(setup, indices[row]);
      Json line{{"row", indices[row]}, {"prediction", name_of(prediction.label)}};
      if (!own.id.empty()) line["id"] = Json::parse(own.id);
      if (own.targets.front() != kNoTarget) line["label"] = name_of(own.targets.front());
      for (const double probability : prediction.probabilities)
        line["probabilities"].push_back(std::round(probability * 1e6) / 1e6);
      lines += dump_json(line) + "\n";
    }
  });
  const std::vector<std::string> all = world.gather_on_root(lines);
  world.on_root([&] { write_atomically(file, join(all, "")); });
}

}  // namespace

Evaluation evaluate(const World& world, const Setup& setup, Executor& executor, int64_t most_rows, Progress& progress) {
  const Program& program = executor.program();
  const std::vector<SampledSource> sources = sample_sources(setup.eval_rows.value(), most_rows);
  Evaluation found;
  double weighted_targets = 0;
  for (const SampledSource& source : sources) {
    Scores sums;
    int64_t targets = 0;
    for (int64_t first = 0; first < source.taken; first += rows_per_run(program)) {
      progress.begin("reading rows");
      const auto row_at = [&](int64_t place) { return held_out_row(setup, source.index_of(first + place)); };
      targets += fill_batch(executor, *setup.planned.model.task.objective, source.taken - first, row_at).targets;
      for (const auto& [name, sum] : executor.run({}).sums) sums[name] += sum;
    }
    targets = over_replicas(world, program, targets);
    const double weight = static_cast<double>(source.all.rows) / static_cast<double>(source.taken);
    found.rows += source.taken;
    found.targets += targets;
    for (const auto& [name, sum] : sums) found.scores[name] += weight * sum;
    weighted_targets += weight * static_cast<double>(targets);
    if (sources.size() > 1 && targets > 0)
      found.losses.emplace_back(source.all.name, sums[kLossName] / static_cast<double>(targets));
  }
  for (auto& [name, score] : found.scores) score /= std::max(1.0, weighted_targets);
  found.loss = found.scores[kLossName];
  found.scores.erase(kLossName);
  return found;
}

EvaluationResult evaluate_only(const World& world, Job job, const LayerTypes& types, const Path& predictions,
                               OutputGuard& guard, Console& console) {
  const Origin origin = find_origin(world, job);
  const Path& checkpoint = origin.path;
  world.on_root([&] {
    // Its newest does not open, and the score of other weights would pass for that one's.
    const Path& run = job.output.dir;
    const std::vector<int64_t> steps = run.empty() ? std::vector<int64_t>() : checkpoint_steps(run);
    if (steps.empty() || checkpoint_path(run, steps.back()) == checkpoint) return;
    try {
      Checkpoint(checkpoint_path(run, steps.back())).verify(Contents::kWeights);
    } catch (const DamagedCheckpoint& damage) {
      damage.refuse_with_remedy();
    }
  });
  const Hardware hardware(world, job);
  EvaluationResult result{{},
                          checkpoint.empty() ? model_folder(job.model.path).string() : checkpoint.string(),
                          origin.record ? origin.record->step : 0,
                          origin.is_own ? Path() : job.output.dir,
                          0,
                          job.data.eval.empty()};
  world.together([&] {
    if (job.data.eval.empty() && job.data.train.empty())
      job.reject("data.eval", "is not set; name the rows to evaluate on");
    job.train.epochs = 0;
  });
  // A run's own job.toml has the sample that served between its steps.
  const bool is_sampled = job.sets("eval.rows") && (!job.is_saved || job.places.at("eval.rows") == "command line");
  const int64_t most_rows = is_sampled ? job.eval.rows : 0;
  const Setup setup = set_up_evaluation(world, hardware, job, types, origin);
  const Program& program = setup.planned.training;
  result.all_rows = setup.eval_rows->rows();
  if (setup.planned.model.task.facts().labels_rows)
    result.predictions = predictions.empty() ? job.output.dir / "predictions.jsonl" : predictions;
  world.on_root([&] {
    if (result.predictions.empty() && !predictions.empty())
      refuse("command line: --predictions is for a classifier; remove it");
    if (result.predictions.empty()) return;
    if (predictions.empty() && !job.output.dir.empty()) make_output_folder(job.output.dir, "output.dir");
    guard.check(result.predictions, "the file of predictions",
                marked_by({R"({"row":0,"prediction":)", R"(,"probabilities":[)"}));
  });

  const std::unique_ptr<Device> device = hardware.make_device(program.target);
  {
    const std::unique_ptr<Transport> transport = hardware.connect(*device, setup.planned);
    Arena arena(*device, program.pp_rank_of(world.rank()).arena_bytes);
    Executor executor(program, world.rank(), arena, transport.get());
    std::vector<std::string> notices = setup.planned.notices;
    if (checkpoint.empty()) {
      world.together([&] { fill_state({program, world.rank(), arena}, kMaster, own_weights(setup, notices)); });
    } else {
      restore_from(world, {program, world.rank(), arena}, origin, Contents::kWeights);
    }
    for (const std::string& notice : notices) console.notice(notice);
    Progress progress;
    result.evaluation = evaluate(world, setup, executor, most_rows, progress);
  }
  if (!result.predictions.empty()) write_predictions(world, setup, *device, checkpoint, most_rows, result.predictions);
  return result;
}

}  // namespace weft
