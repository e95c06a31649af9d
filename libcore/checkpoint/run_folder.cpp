#include "checkpoint/run_folder.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "job/read.hpp"

namespace weft {
namespace {

constexpr std::string_view kFolder = "checkpoints";
constexpr std::string_view kPrefix = "step-";

constexpr auto kWritable =
    std::filesystem::perms::owner_write | std::filesystem::perms::group_write | std::filesystem::perms::others_write;

std::vector<Path> files_in(const Path& folder) {
  if (!is_folder(folder)) return {};
  return {std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator()};
}

bool is_run_job(const Path& run, const Path& job_file) {
  std::error_code absent;
  return std::filesystem::equivalent(run / "job.toml", job_file, absent);
}

}  // namespace

Path checkpoints_folder(const Path& run) { return run / kFolder; }

Path base_folder(const Path& run) { return run / "base-weights"; }

Path base_folder_of(const Path& checkpoint) {
  for (const Path& file :
       {std::filesystem::absolute(checkpoint).lexically_normal(), std::filesystem::weakly_canonical(checkpoint)}) {
    const Path folder = file.parent_path();
    if (folder.filename() == kFolder) return base_folder(folder.parent_path());
    if (is_present(base_folder(folder))) return base_folder(folder);
  }
  return base_folder(checkpoint.parent_path());
}

Path checkpoint_path(const Path& run, int64_t step) { return run / kFolder / fmt::format("{}{:08}.h5", kPrefix, step); }

std::vector<int64_t> checkpoint_steps(const Path& run) {
  std::vector<int64_t> steps;
  for (const Path& file : files_in(run / kFolder)) {
    const std::string name = file.filename().string();
    int64_t step = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step > 0 && checkpoint_path(run, step).filename() == name) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::vector<Path> checkpoints_at(const Path& run_or_checkpoint) {
  if (!is_folder(run_or_checkpoint)) return {run_or_checkpoint};
  std::vector<Path> paths;
  for (const int64_t step : checkpoint_steps(run_or_checkpoint))
    paths.push_back(checkpoint_path(run_or_checkpoint, step));
  if (paths.empty()) {
    refuse("{}: has no checkpoints/step-*.h5; name a job's output.dir, or a checkpoint file",
           run_or_checkpoint.string());
  }
  return paths;
}

bool is_milestone(const Path& checkpoint) {
  std::error_code unknown;
  return (std::filesystem::status(checkpoint, unknown).permissions() & kWritable) == std::filesystem::perms::none;
}

std::vector<int64_t> rotating_steps(const Path& run, int64_t step, int64_t keep_every) {
  std::vector<int64_t> steps = checkpoint_steps(run);
  // Later ones are damaged, and a resume passed over them.
  std::erase_if(steps, [&](int64_t other) {
    return other > step || (keep_every > 0 && other % keep_every == 0) || is_milestone(checkpoint_path(run, other));
  });
  return steps;
}

void prune_checkpoints(const Path& run, int64_t step, int64_t keep, int64_t keep_every, int64_t best,
                       bool is_best_extra) {
  std::error_code ignored;  // a file system without modes still has keep_every to go by
  if (keep_every > 0 && step % keep_every == 0)
    std::filesystem::permissions(checkpoint_path(run, step), kWritable, std::filesystem::perm_options::remove, ignored);
  std::vector<int64_t> steps = rotating_steps(run, step, keep_every);
  if (is_best_extra) std::erase(steps, best);
  for (int64_t i = 0; i + keep < std::ssize(steps); ++i) {
    if (steps[i] != best) std::filesystem::remove(checkpoint_path(run, steps[i]));
  }
}

void write_status(const Path& run, int64_t step, std::string_view reason, double save_seconds) {
  Json status{{"state", reason.empty() ? "done" : "stopped"}, {"step", step}, {"save_seconds", save_seconds}};
  if (!reason.empty()) status["reason"] = reason;
  write_atomically(run / "status.json", status.dump() + "\n");
}

std::optional<double> read_save_seconds(const Path& run) {
  const Json status = Json::parse(std::ifstream(run / "status.json"), nullptr, false);
  const Json seconds = status.is_object() ? status.value("save_seconds", Json()) : Json();
  return seconds.is_number() && seconds >= 0 ? std::optional(seconds.get<double>()) : std::nullopt;
}

void check_run_files(const Path& run, const Path& job_file, OutputGuard& guard) {
  const auto check = [&](const char* name, const IsOwnOutput& is_own) {
    guard.check_within_folder(run / name, fmt::format("the run's {}", name), is_own);
  };
  const IsOwnOutput is_saved_job = marked_by({std::string(kSavedJobHeading)});
  if (!is_run_job(run, job_file) || !is_saved_job(job_file)) check("job.toml", is_saved_job);
  // A killed job may have left any part of its first line.
  const bool is_a_run = is_present(run / ".lock");
  const IsOwnOutput has_metrics = marked_by({R"("tokens_per_second":)"});
  check(kMetricsName,
        [&](const Path& file) { return has_metrics(file) || (is_a_run && marked_by({R"({"step")"})(file)); });
  check("status.json", marked_by({R"("save_seconds":)"}));
}

void write_job_file(const Path& run, const Path& job_file, const std::string& job) {
  if (!is_run_job(run, job_file)) write_atomically(run / "job.toml", fmt::format("{}\n{}", kSavedJobHeading, job));
}

void remove_unfinished_saves(const Path& run) {
  for (const Path& file : files_in(run / kFolder)) {
    if (file.filename().string().starts_with(".step-") && file.extension() == ".partial") std::filesystem::remove(file);
  }
}

}  // namespace weft
