#pragma once

#include <optional>

#include "base/clock.hpp"
#include "job/job.hpp"
#include "launch/layout.hpp"
#include "model/layer_type.hpp"
#include "runtime/profile.hpp"
#include "supervise/stopping.hpp"
#include "supervise/watchdog.hpp"
#include "train/console.hpp"
#include "train/saver.hpp"
#include "transport/world.hpp"

namespace weft {

struct TrainingResult {
  int64_t resumed_from = 0;  ///< 0 for a new run
  int64_t step = 0;
  std::optional<StepMetrics> last;  ///< absent if no step was left to take
  Path checkpoint;
  std::vector<OpTime> profile = {};
  std::vector<SaveTimes> saves = {};  ///< the last hundred
  StopReason stop = StopReason::kNone;
  BestCheckpoint best = {};
  std::string trace_fault = {};  ///< why the trace could not be written
};

/// What to show of a run's workings.
struct Inspection {
  Path dump_folder;  ///< for each compiler pass's output; empty for none
  bool profiles = false;
  Path trace_file = {};
};

/// What has watched the process since before MPI started.
struct Supervision {
  Clock::time_point launched;
  Progress& progress;
  const Watchdog& watchdog;
};

/// Runs a job, or what is left of it. All ranks call it together.
TrainingResult train(const World& world, Job job, const LayerTypes& types, const LayoutRequest& layout,
                     const Inspection& inspection, const Supervision& supervision, Console& console);

}  // namespace weft
