#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/outputs.hpp"

namespace weft {

inline constexpr const char* kMetricsName = "metrics.jsonl";
inline constexpr const char* kLayoutName = "layout.json";
inline constexpr const char* kSolvedPolicyName = "solved-policy.toml";

Path checkpoints_folder(const Path& run);
Path base_folder(const Path& run);
/// That of the checkpoint's run, or else one beside a checkpoint that was copied out of its run.
Path base_folder_of(const Path& checkpoint);
Path checkpoint_path(const Path& run, int64_t step);

/// The steps of the run's complete checkpoints, ascending.
std::vector<int64_t> checkpoint_steps(const Path& run);

/// A checkpoint file itself, or every checkpoint of a run's folder, oldest first. Refuses a folder with none.
std::vector<Path> checkpoints_at(const Path& run_or_checkpoint);

/// A checkpoint that nobody may write to is kept for good.
bool is_milestone(const Path& checkpoint);
/// The steps of the checkpoints up to `step` that are no milestones.
std::vector<int64_t> rotating_steps(const Path& run, int64_t step, int64_t keep_every);
/// Marks `step` if it is a milestone, and removes all but the newest `keep` of the others up to it. That of the step
/// `best` stays too, and with `is_best_extra` is not one of those.
void prune_checkpoints(const Path& run, int64_t step, int64_t keep, int64_t keep_every, int64_t best,
                       bool is_best_extra);

/// Writes status.json, for scripts: how the last launch ended. `reason` is empty if the run is done.
void write_status(const Path& run, int64_t step, std::string_view reason, double save_seconds);
/// From there, if it has that.
std::optional<double> read_save_seconds(const Path& run);

/// Asks the guard about each file that a run writes in its folder. The job file that it was launched with is left
/// alone.
void check_run_files(const Path& run, const Path& job_file, OutputGuard& guard);

/// Writes the run's job.toml, unless that is the `job_file`.
void write_job_file(const Path& run, const Path& job_file, const std::string& job);

void remove_unfinished_saves(const Path& run);

}  // namespace weft
