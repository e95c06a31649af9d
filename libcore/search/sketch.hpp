// Optimistic figures for a layout, from its sharded graph. They only decide which layouts a search compiles first, and
// which it need not: every figure that a user sees comes from a compiled program.
#pragma once

#include "simulate/forecast.hpp"

namespace weft {

/// One replica of the whole model, for one tp and one choice of sequence parallelism.
class Sketch {
 public:
  /// The job has its tp and its sequence parallelism.
  Sketch(Job job, const ModelSpec& model, const Resources& resources, const Cluster& cluster);

  /// Both passes of a microbatch. Time is taken to be linear in its rows.
  [[nodiscard]] double seconds(int64_t rows) const { return one_row_ + each_row_ * static_cast<double>(rows - 1); }
  /// The share of that on the busiest pipeline rank.
  [[nodiscard]] double heaviest_share(const std::vector<int>& rank_of_stage) const;
  /// What a row saves for its backward pass.
  [[nodiscard]] double saved_bytes() const { return saved_bytes_; }
  /// The most of that which recomputation can free, and the least time in which it frees some.
  [[nodiscard]] double freeable_bytes() const { return savings_.back().bytes; }
  [[nodiscard]] double seconds_to_free(double bytes) const;
  /// A rank's, at pp 1.
  [[nodiscard]] double elements() const { return elements_; }
  [[nodiscard]] double trained_elements() const { return trained_elements_; }
  /// The optimizer's slots for a trained element, on average.
  [[nodiscard]] double slots() const { return slot_elements_ / trained_elements_; }
  [[nodiscard]] int layers() const { return count_of(layer_ticks_); }
  [[nodiscard]] int nodes() const { return nodes_; }

 private:
  struct Saving {
    double bytes, seconds;
  };

  void find_savings(const Graph& sharded, const PlannedJob& outline, const std::vector<double>& node_seconds);

  double one_row_ = 0, each_row_ = 0, saved_bytes_ = 0, elements_ = 0, trained_elements_ = 0, slot_elements_ = 0;
  int nodes_ = 0;
  std::vector<int64_t> layer_ticks_;
  std::vector<Saving> savings_ = {{0, 0}};  ///< running sums, from the cheapest byte on
};

}  // namespace weft
