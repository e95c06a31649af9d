#pragma once

#include <future>

#include "setup/setup.hpp"
#include "train/batch.hpp"

namespace weft {

/// The rows of one rank's replica, step by step. While a step runs, a thread reads the next one's.
class Feed {
 public:
  /// For a run that has come to `place`, and taken that many rows in all.
  Feed(const Setup& setup, int rank, DataPlace place, int64_t taken);

  /// Fills the executor with the next step's rows.
  BatchCounts fill(Executor& executor);
  void pass_over_step();
  /// After the steps that were filled or passed over.
  [[nodiscard]] const DataPlace& place() const { return order_.place(); }
  /// For which the last fill waited.
  [[nodiscard]] double waited_seconds() const { return waited_seconds_; }

 private:
  struct Step {
    std::map<int64_t, Row> rows;  ///< by place in the step
    RowOrder after;
  };

  [[nodiscard]] Step read(RowOrder order, int64_t taken) const;

  const Setup& setup_;
  int rank_;
  RowOrder order_;
  int64_t taken_;
  double waited_seconds_ = 0;
  std::future<Step> ahead_;
};

/// A held-out row, which is masked alike every time.
Row held_out_row(const Setup& setup, int64_t index);

}  // namespace weft
