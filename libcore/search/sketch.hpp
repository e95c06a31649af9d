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

  /// Both passes of a microbatch. Time is taken to be linear in its rows, of which cp leaves a rank a part.
  [[nodiscard]] double seconds(double rows) const {
    return std::max(one_row_ + each_row_ * (rows - 1), one_row_ * std::min(1.0, rows));
  }
  [[nodiscard]] bool can_share_rows() const { return can_share_rows_; }
  /// What a row's keys and values take to pass between the ranks that share it, as far as nothing hides that.
  [[nodiscard]] double context_seconds(const Reach& ranks) const;
  /// The largest shares that any pipeline rank has: of that, and of the experts.
  struct Shares {
    double of_time, of_experts;
  };
  [[nodiscard]] Shares heaviest_shares(const std::vector<int>& rank_of_stage) const;
  /// What a row saves for its backward pass.
  [[nodiscard]] double saved_bytes() const { return saved_bytes_; }
  /// The most of that which recomputation can free, and the least time in which it frees some.
  [[nodiscard]] double freeable_bytes() const { return savings_.back().bytes; }
  [[nodiscard]] double seconds_to_free(double bytes) const;
  /// A rank's, at pp 1 and ep 1.
  struct Elements {
    double dense = 0, of_experts = 0;
  };
  [[nodiscard]] const Elements& elements() const { return elements_; }
  [[nodiscard]] const Elements& trained_elements() const { return trained_elements_; }
  /// What the experts' spread adds: to both passes of a microbatch, by their dispatch and by products of few rows;
  /// and to what each of its rows saves.
  struct Spread {
    double seconds = 0, saved_bytes = 0;
  };
  [[nodiscard]] Spread spread(const Reach& ranks, Dispatch dispatch, double rows, const CostModel& costs) const;
  /// The optimizer's slots for a trained element, on average.
  [[nodiscard]] double slots() const {
    return slot_elements_ / (trained_elements_.dense + trained_elements_.of_experts);
  }
  /// About what the gradient of one expert layer works in, for each row.
  [[nodiscard]] double round_bytes() const;
  [[nodiscard]] int expert_layers() const { return count_of(expert_layers_); }
  [[nodiscard]] int layers() const { return count_of(layer_ticks_); }
  [[nodiscard]] int nodes() const { return nodes_; }

 private:
  /// Of all expert layers, for a rank that has that many experts.
  [[nodiscard]] double expert_seconds(int64_t experts, double rows, const CostModel& costs) const;

  struct Saving {
    double bytes, seconds;
  };

  void find_savings(const Graph& sharded, const PlannedJob& outline, const std::vector<double>& node_seconds);

  double one_row_ = 0, each_row_ = 0, saved_bytes_ = 0, slot_elements_ = 0;
  Elements elements_, trained_elements_;
  Mixture mixture_;
  std::vector<int> expert_layers_;
  Types expert_inputs_;                       ///< of the last of those, for one row
  double routed_bytes_ = 0, kept_bytes_ = 0;  ///< of a row in all those layers: their inputs, and their gate and up
  double key_bytes_ = 0;                      ///< of a row's keys and values, in a layer
  int attention_layers_ = 0;
  bool can_share_rows_ = false;
  int nodes_ = 0;
  std::vector<int64_t> layer_ticks_;
  std::vector<Saving> savings_ = {{0, 0}};  ///< running sums, from the cheapest byte on
};

}  // namespace weft
