#pragma once

#include "base/outputs.hpp"
#include "train/console.hpp"
#include "train/evaluation.hpp"

namespace weft {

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
/// weights. It keeps no optimizer state. Each row's result goes to `predictions`, and a classifier's by default to
/// output.dir.
EvaluationResult evaluate_only(const World& world, Job job, const LayerTypes& types, const Path& predictions,
                               OutputGuard& guard, Console& console);

}  // namespace weft
