#pragma once

#include "runtime/executor.hpp"
#include "setup/setup.hpp"

namespace weft {

/// A held-out row, and the log-likelihood of the targets of each of its sequences.
struct ScoredRow {
  int64_t index;
  Row row;
  std::vector<double> log_likelihoods = {};

  /// Of a multiple-choice row: the first of the likeliest choices, in all or for each character.
  [[nodiscard]] int64_t best_choice(bool per_character) const;
};

/// Visits those rows in order, on every rank. All ranks call it together, with an executor of the scoring program.
void score_rows(const Setup& setup, Executor& executor, std::span<const int64_t> indices,
                const std::function<void(const ScoredRow&)>& visit);

}  // namespace weft
