#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "io/tensorboard.hpp"
#include "supervise/stragglers.hpp"
#include "train/expert_metrics.hpp"

namespace weft {

/// The means of an objective's totals beside the loss, such as a classifier's accuracy.
using Scores = std::map<std::string, double>;

/// Means over the targets.
struct Evaluation {
  int64_t rows = 0;
  int64_t targets = 0;
  double loss = 0;
  Scores scores = {};
  std::vector<std::pair<std::string, double>> losses = {};      ///< by source, where there are several
  std::vector<std::pair<std::string, Scores>> accuracies = {};  ///< likewise, of multiple choice
};

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  double step_seconds = 0;
  int64_t tokens = 0;  ///< of the step, without padding
  int64_t targets = 0;
  int64_t allocated_bytes = 0;
  double data_wait_seconds = 0;
  int64_t tokens_so_far = 0;
  double epoch = 0;
  double mfu = 0;
  Scores scores = {};
  std::optional<Evaluation> eval = std::nullopt;
  const char* skipped = nullptr;  ///< why it made no update
  std::vector<Straggler> stragglers = {};
  std::optional<ExpertMetrics> experts = std::nullopt;
};

/// The sum of `tokens` over the lines up to a step, in a log whose lines have each step's own.
int64_t tokens_in_log(const Path& run, int64_t last_step);

/// A run's metrics.jsonl, and the same numbers as TensorBoard's events.
class MetricsFile {
 public:
  /// Drops the lines of steps after `last_step`, which the run is about to take again.
  MetricsFile(const Path& run, int64_t last_step);

  void append(const StepMetrics& metrics) const;
  void sync() const { file_.sync(); }

 private:
  File file_;
  EventFile events_;
};

}  // namespace weft
