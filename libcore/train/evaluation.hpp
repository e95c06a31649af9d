#pragma once

#include "runtime/executor.hpp"
#include "setup/setup.hpp"
#include "train/console.hpp"

namespace weft {

/// On a fixed sample of about `most_rows` held-out rows, or with 0 on all. Each source's part of the sample counts as
/// its whole would. All ranks call these together.
Evaluation evaluate(const World& world, const Setup& setup, Executor& executor, int64_t most_rows, Progress& progress);

struct EvaluationResult {
  Evaluation evaluation;
  std::string weights;  ///< where they came from
  int64_t step = 0;     ///< of that checkpoint; 0 for a model's own
  Path empty_run = {};  ///< output.dir, if it has no checkpoint
  int64_t all_rows = 0;
  bool is_training_data = false;
  Path predictions = {};
};

/// weft-train --eval-only: the newest checkpoint of output.dir, or else train.init_from, or else the model's own
/// weights. It keeps no optimizer state. A classifier's predictions go to `predictions`, by default in output.dir.
EvaluationResult evaluate_only(const World& world, Job job, const LayerTypes& types, const Path& predictions,
                               OutputGuard& guard, Console& console);

}  // namespace weft
