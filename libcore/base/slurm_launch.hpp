#pragma once

#include <cstdint>
#include <cstdlib>

#include "base/numbers.hpp"

namespace weft {

/// Which start of which Slurm job a process belongs to. All is 0 outside Slurm.
struct SlurmLaunch {
  int64_t first_job = 0;  ///< of a chain of jobs that go on from each other
  int64_t job = 0;
  int64_t restarts = 0;

  static SlurmLaunch of_this_process() {
    const auto count_in = [](const char* variable, int64_t otherwise) {
      const char* text = std::getenv(variable);
      return text != nullptr ? parse_count(text).value_or(otherwise) : otherwise;
    };
    const int64_t job = count_in("SLURM_JOB_ID", 0);
    return {count_in("WEFT_FIRST_JOB", job), job, count_in("SLURM_RESTART_COUNT", 0)};
  }

  /// Whether Slurm has ended the other, and started this one in its place.
  [[nodiscard]] bool succeeds(const SlurmLaunch& other) const {
    return job > 0 && first_job == other.first_job &&
           (job > other.job || (job == other.job && restarts > other.restarts));
  }
};

}  // namespace weft
