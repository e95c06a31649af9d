// A job with its programs, and what can be read off them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compile/compile.hpp"
#include "model/model.hpp"
#include "plan/resolved_job.hpp"

namespace weft {

struct PlannedJob {
  ResolvedJob job;
  ModelSpec model;
  std::vector<Storage> tensors;  ///< that a checkpoint holds
  Graph forward;
  Plan plan;
  Program training;
  std::optional<Program> evaluation;  ///< it shares the training program's arena, state and groups
  std::vector<std::string> notices;
  bool takes_snapshots = false;  ///< for saving in the background
  MemoryChoices memory_choices = {};
  std::optional<Program> scoring = {};  ///< gives each row's loss, and shares as `evaluation` does

  /// Of the model itself, without an adapter.
  [[nodiscard]] int64_t parameter_count() const;
  /// Those of them that one token goes through.
  [[nodiscard]] int64_t active_parameter_count() const;
  /// Such as "46,702,792,704 parameters (12,879,925,248 active)".
  [[nodiscard]] std::string parameters_text() const;
  /// A step's, such as "8 rows of 1,024 tokens".
  [[nodiscard]] std::string rows_text() const;
  /// Of the weights in a checkpoint, without state.
  [[nodiscard]] int64_t stored_count() const;
  /// Of the weights and the optimizer's state, as a checkpoint has them.
  [[nodiscard]] int64_t saved_elements() const;
  [[nodiscard]] bool recomputes() const;
  [[nodiscard]] bool offloads() const;
  [[nodiscard]] int64_t arena_bytes(int pp_rank) const;
  /// In host memory; 0 if it takes none.
  [[nodiscard]] int64_t snapshot_bytes() const;
  /// What memory.limit bounds: on a rank of that pipeline rank, and on the fullest.
  [[nodiscard]] int64_t held_bytes(int pp_rank) const;
  [[nodiscard]] int64_t peak_bytes() const;
  [[nodiscard]] bool fits() const { return peak_bytes() <= job.memory_limit; }
};

}  // namespace weft
