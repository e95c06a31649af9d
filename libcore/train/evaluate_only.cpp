#include "train/evaluate_only.hpp"

#include <cmath>

#include "base/atomic_file.hpp"
#include "checkpoint/merging.hpp"
#include "checkpoint/run_folder.hpp"
#include "train/held_out.hpp"
#include "train/predictions.hpp"
#include "train/resume.hpp"

namespace weft {
namespace {

/// Returns the weights of the model alone, with any adapter merged.
PieceReader load_weights(const World& world, const Setup& setup, const Origin& origin, const RankState& state,
                         std::vector<std::string>& notices) {
  const PlannedJob& planned = setup.planned;
  PieceReader read;
  if (origin.record) {
    read = load_from(world, setup, state, origin, Contents::kWeights, false).read;
    world.together([&] {
      if (!keeps_structure(planned.job, origin)) return;
      const auto checkpoint = std::make_shared<const Checkpoint>(origin.path, origin.header);
      read = planned.job.lora.rank > 0 ? RunWeights(checkpoint).latest() : weights_in(checkpoint);
    });
  } else {
    world.together([&] {
      const StartingWeights fresh = fresh_weights(setup, notices);
      if (!fresh.is_pretrained)
        notices.emplace_back("there is no checkpoint, and the model has no weights, so these are random ones");
      fill_state(state, kMaster, read = fresh.read);
    });
  }
  return planned.job.lora.rank > 0 ? with_adapter_merged(read, planned.tensors, planned.job.lora.scale()) : read;
}

}  // namespace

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
    job.eval.scores_rows = !predictions.empty();
  });
  // A run's own job.toml has the sample that served between its steps.
  const bool is_sampled = job.sets("eval.rows") && (!job.is_saved || job.places.at("eval.rows") == "command line");
  const int64_t most_rows = is_sampled ? job.eval.rows : 0;
  const Setup setup = set_up_evaluation(world, hardware, job, types, origin);
  const Program& program = setup.planned.training;
  result.all_rows = setup.eval_rows->rows();
  const Objective::Facts& objective = setup.planned.model.task.facts();
  result.predictions =
      predictions.empty() && objective.labels_rows ? job.output.dir / "predictions.jsonl" : predictions;
  world.on_root([&] {
    if (result.predictions.empty()) return;
    if (predictions.empty() && !job.output.dir.empty()) make_output_folder(job.output.dir, "output.dir");
    guard.check(result.predictions, "the file of predictions",
                marked_by({R"({"row":0,"prediction":)", R"(,"probabilities":[)", R"(,"log_likelihoods":[)"}));
  });

  const std::unique_ptr<Device> device = hardware.make_device(program.target);
  const std::vector<int64_t> indices =
      result.predictions.empty() ? std::vector<int64_t>() : indices_of(sample_sources(*setup.eval_rows, most_rows));
  PieceReader weights;
  {
    const std::unique_ptr<Transport> transport = hardware.connect(*device, setup.planned);
    Arena arena(*device, setup.planned.arena_bytes(program.mesh.coordinate(world.rank(), kPipelineAxis)));
    Executor executor(program, world.rank(), arena, transport.get());
    std::optional<Executor> scoring;
    if (setup.planned.scoring) scoring.emplace(*setup.planned.scoring, world.rank(), arena, transport.get());
    std::vector<std::string> notices = setup.planned.notices;
    weights = load_weights(world, setup, origin, {program, world.rank(), arena}, notices);
    for (const std::string& notice : notices) console.notice(notice);
    Progress progress;
    result.evaluation = evaluate(world, setup, executor, scoring ? &*scoring : nullptr, most_rows, progress);
    if (!objective.labels_rows && !predictions.empty())
      write_likelihoods(world, setup, scoring.value(), indices, predictions);
  }
  if (objective.labels_rows) write_labels(world, setup, *device, weights, indices, result.predictions);
  if (!objective.labels_rows && !objective.compares_pairs)
    result.evaluation.scores["perplexity"] = std::exp(result.evaluation.loss);
  return result;
}

}  // namespace weft
