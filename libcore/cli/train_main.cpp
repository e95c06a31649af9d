#include <cmath>
#include <nlohmann/json.hpp>

#include "base/clock.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "cli/programs.hpp"
#include "job/command_line.hpp"
#include "job/keys.hpp"
#include "launch/agreement.hpp"
#include "supervise/failure.hpp"
#include "train/evaluate_only.hpp"
#include "train/trace.hpp"
#include "train/trainer.hpp"

namespace weft {
namespace {

Usage train_usage() {
  return {"weft-train",
          "Usage: [mpirun -np N] weft-train JOB.toml [--section.key VALUE]...\n\n"
          "Trains a transformer over the launched ranks. If output.dir holds a checkpoint, the same command resumes.",
          "  weft-train job.toml --train.steps 200\n"
          "  mpirun -np 8 --bind-to none weft-train job.toml --parallel.tp 2 --parallel.pp 2\n"
          "  mpirun -np 8 --bind-to none weft-train job.toml --auto\n"
          "  weft-train --model.path jobs/models/byte-llama --data.train book.txt --output.dir runs/book\n",
          {{"auto", "", "Search for the fastest layout that fits, keeping the keys that the job sets"},
           {"cluster", "FILE", "For --auto and parallel.policy = auto: a profile [a quick measurement]"},
           {"eval-only", "", "Train nothing: evaluate the run's newest checkpoint, or else the model, on data.eval"},
           {"predictions", "FILE",
            "For --eval-only: each row's label or log-likelihoods [for a classifier, predictions.jsonl in output.dir]"},
           {"dump", "DIR", "Write each compiler pass's output there, as text"},
           {"profile", "", "End with the first rank's time by op, and each op's FLOP/s or bytes/s"},
           {"trace", "FILE", "Write three steps of all ranks there, for ui.perfetto.dev"},
           {"resolve", "", "Train nothing: read the data, and print the settings that it gives, as JSON"},
           {"reference", "", "Print the reference of job keys, as Markdown"}},
          true};
}

Json to_json(const Job& job, const TrainingResult& result) {
  Json json{{"output_dir", job.output.dir.string()},
            {"resumed_from", result.resumed_from},
            {"step", result.step},
            {"checkpoint", result.checkpoint.string()}};
  if (const std::optional<StepMetrics>& last = result.last) {
    json["loss"] = last->loss;
    if (last->eval) json["eval_loss"] = last->eval->loss;
    for (const auto& [name, score] : last->scores) json[name] = score;
    for (const auto& [name, score] : last->eval ? last->eval->scores : Scores()) json["eval_" + name] = score;
  }
  if (result.best.step > 0) {
    json["best_checkpoint"] = checkpoint_path(job.output.dir, result.best.step).string();
    json["best_eval_loss"] = result.best.loss;
  }
  if (result.stop != StopReason::kNone) json["stopped_for"] = to_string(result.stop);
  for (const SaveTimes& save : result.saves)
    json["saves"].push_back({{"step", save.step},
                             {"background", save.is_background},
                             {"seconds", save.seconds},
                             {"stall_seconds", save.stall_seconds}});
  for (const OpTime& op : result.profile) {
    json["profile"].push_back(
        {{"op", op.name}, {"calls", op.calls}, {"seconds", op.seconds}, {"flops", op.flops}, {"bytes", op.bytes}});
  }
  return json;
}

std::string report(const EvaluationResult& result, bool as_json) {
  const Evaluation& found = result.evaluation;
  Json json{{"weights", result.weights},
            {"step", result.step},
            {"data", result.is_training_data ? "data.train" : "data.eval"},
            {"rows", found.rows},
            {"targets", found.targets}};
  std::string text =
      fmt::format("{}: {}{} with {}", result.weights, counted(found.rows, "row"),
                  found.rows < result.all_rows ? fmt::format(" of {}", with_commas(result.all_rows)) : "",
                  counted(found.targets, "target"));
  const auto point_out = [&](const std::string& fact) {
    text += "\n" + fact;
    json["notices"].push_back(fact);
  };
  if (!result.empty_run.empty())
    point_out(fmt::format("these are the starting weights, since {} has no checkpoint", result.empty_run.string()));
  if (result.is_training_data) point_out("these rows are the training data, since data.eval is not set");
  if (found.targets > 0) {
    json["loss"] = json["eval_loss"] = found.loss;
    text += fmt::format("\nloss {:.6f}", found.loss);
    for (const auto& [name, score] : found.scores) {
      json[name] = score;
      text += fmt::format("  {} {:.4f}", name, score);
    }
  }
  for (const auto& [source, loss] : found.losses) {
    json["eval_losses"][source] = loss;
    text += fmt::format("\nloss {:.6f}  on {}", loss, source);
  }
  for (const auto& [source, scores] : found.accuracies) {
    json["eval_accuracies"][source] = scores;
    text += fmt::format("\naccuracy {:.4f}  accuracy_norm {:.4f}  on {}", scores.at("accuracy"),
                        scores.at("accuracy_norm"), source);
  }
  if (!result.predictions.empty())
    text += "\npredictions are in " + (json["predictions"] = result.predictions.string()).get<std::string>();
  return as_json ? dump_json(json) : text;
}

Job job_in(const Arguments& arguments, JobUse use) {
  const std::vector<std::string>& files = arguments.positional();
  if (files.size() > 1)
    refuse("command line: {} follows the job file; give one job, and flags as --section.key VALUE", excerpt(files[1]));
  if (files.empty() && arguments.job_flags().empty())
    refuse("command line: no job file is given; see weft-train --help");
  return read_job(files.empty() ? "" : files.front(), arguments.job_flags(), use);
}

void print_resolved(const Arguments& arguments, const LayerTypes& types) {
  const Job given = job_in(arguments, JobUse::kPlanning);
  if (given.data.train.empty()) given.reject("data.train", "is not set; name the rows to train on");
  const Job job = resolve_by_data(given, types);
  const Job::Lora& lora = job.lora;
  const Json adapter = lora.is_inherited ? Json{{"rank", lora.rank},
                                                {"alpha", lora.alpha},
                                                {"dropout", lora.dropout},
                                                {"targets", lora.targets},
                                                {"modules_to_save", lora.modules_to_save},
                                                {"starts_trained", lora.starts_trained}}
                                         : Json();
  fmt::print("{}\n",
             dump_json({{"steps", job.train.steps - job.train.first_step},
                        {"seq_len", job.data.seq_len.value()},
                        {"labels", job.model.label_names},
                        {"objective", job.train.objective != nullptr ? job.train.objective->facts.name : "auto"},
                        {"adapter", adapter}}));
}

/// What the command line asks for.
struct Command {
  Job job;
  LayoutRequest layout;
  Inspection inspection;
  bool as_json = false, force = false;
  std::optional<Path> predictions;  ///< present for --eval-only
};

Command read_command(std::span<const std::string> words) {
  const Arguments arguments(train_usage(), words);
  std::optional<Path> predictions;
  if (arguments.has("eval-only")) predictions = arguments.text("predictions");
  if (!predictions && arguments.has("predictions")) refuse("command line: --predictions is for --eval-only; add that");
  for (const char* flag : {"auto", "cluster", "dump", "profile", "trace"}) {
    if (predictions && arguments.has(flag)) refuse("command line: --{} is not for --eval-only; remove it", flag);
  }
  return {job_in(arguments, predictions ? JobUse::kPlanning : JobUse::kTraining),
          {arguments.has("auto"), arguments.text("cluster")},
          {arguments.text("dump"), arguments.has("profile"), arguments.text("trace")},
          arguments.has("json"),
          arguments.has("force"),
          predictions};
}

/// Returns whether it stopped early. There is no `supervision` for --eval-only.
bool run(const World& world, const LayerTypes& types, const Command& command,
         const std::optional<Supervision>& supervision) {
  const auto& [job, layout, inspection, as_json, force, predictions] = command;
  std::vector<Input> inputs = world.is_root() ? inputs_of(job) : std::vector<Input>();
  inputs.push_back({"--cluster", layout.cluster_file});
  OutputGuard guard(std::move(inputs), force);
  std::FILE* stream = as_json ? stderr : stdout;
  Console console(world.is_root() ? stream : nullptr, reaches_terminal(fileno(stream)));
  if (predictions) {
    const EvaluationResult result = evaluate_only(world, job, types, *predictions, guard, console);
    if (world.is_root()) std::puts(report(result, as_json).c_str());
    return false;
  }
  world.on_root([&] {
    check_run_files(job.output.dir, job.file, guard);
    check_layout_files(job, layout, guard);
    if (!inspection.dump_folder.empty()) check_dump_files(inspection.dump_folder, guard);
    if (!inspection.trace_file.empty()) Trace::check_file(inspection.trace_file, guard);
  });
  const TrainingResult result = train(world, job, types, layout, inspection, supervision.value(), console);
  if (as_json && world.is_root()) std::puts(dump_json(to_json(job, result)).c_str());
  std::fflush(stdout);  // a launcher kills the others when one rank exits with 75
  world.on_root([&] {
    if (!result.trace_fault.empty() && result.stop == StopReason::kNone)
      fail("the run is done and saved, but its trace could not be written: {}", result.trace_fault);
  });
  return result.stop != StopReason::kNone;
}

int start(const LayerTypes& types, std::span<const std::string> words) {
  if (std::ranges::count(words, "--reference") > 0) {
    fmt::print("{}", key_reference());
    return 0;
  }
  if (std::ranges::count(words, "--resolve") > 0) {
    print_resolved(Arguments(train_usage(), words), types);
    return 0;
  }
  const auto launched = Clock::now();
  const bool trains = std::ranges::count(words, "--eval-only") == 0;
  if (trains) catch_stop_signals();
  // MPI's start may hang too, so the job is read before it. A fault waits until it can be told once.
  Command command;
  std::exception_ptr fault;
  try {
    command = read_command(words);
  } catch (const std::exception&) {
    fault = std::current_exception();
  }
  const Path folder = trains ? command.job.output.dir : Path();
  Progress progress;
  std::optional<Watchdog> watchdog;
  if (trains) watchdog.emplace(progress, folder, command.job.train.hang_timeout.seconds.value());
  const World world(&progress);
  bool has_stopped = false;
  const auto body = [&] {
    world.alike([&] {
      if (fault) std::rethrow_exception(fault);
    });
    check_same_job(world, command.job, words);
    std::optional<Supervision> supervision;
    if (watchdog) {
      catch_stop_signals();
      watchdog->join(world);
      supervision.emplace(Supervision{launched, progress, *watchdog});
    }
    has_stopped = run(world, types, command, supervision);
  };
  const int status = world.run(train_usage().program, body, std::bind_front(record_failure, folder));
  return has_stopped ? kExitStopped : status;
}

}  // namespace

int train_main(int argc, const char* const* argv, const LayerTypes& types) {
  return run_program(train_usage, argc, argv, std::bind_front(start, std::cref(types)));
}

}  // namespace weft
