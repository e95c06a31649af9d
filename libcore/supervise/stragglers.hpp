// Ranks that compute more slowly than their peers, and so hold up every step.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "transport/world.hpp"

namespace weft {

struct Straggler {
  int rank = 0;
  std::string host;
  double slowdown = 1;  ///< its time in kernels over the median of its peers'
};

/// One rank's time in kernels, in consecutive spans of steps.
struct ComputeTimes {
  int64_t group = 0;  ///< ranks that have the same work have the same
  std::array<double, 4> spans = {};
};

/// Those that take 10% longer than their peers in all, and 5% longer in every span; the slowest first, without hosts.
std::vector<Straggler> stragglers_in(const std::vector<ComputeTimes>& by_rank);

/// All ranks call its methods together.
class StragglerWatch {
 public:
  /// Timing a GPU's step keeps it from being replayed, so there a span is longer, and has one timed step.
  StragglerWatch(const World& world, int64_t group, bool is_gpu) : world_(world), is_gpu_(is_gpu), own_{group} {}

  [[nodiscard]] bool times_next_step() const {
    return world_.size() > 1 && (!is_gpu_ || (steps_ + 1) % span_steps() == 0);
  }
  /// Returns a notice for each rank that is a straggler for the first time.
  std::vector<std::string> add_step(double compute_seconds);
  /// Of the last whole window, on the root.
  [[nodiscard]] const std::vector<Straggler>& found() const { return found_; }

 private:
  [[nodiscard]] int64_t span_steps() const { return is_gpu_ ? 50 : 4; }

  const World& world_;
  bool is_gpu_;
  ComputeTimes own_;
  int64_t steps_ = 0;
  size_t span_ = 0;
  Clock::time_point span_began_ = Clock::now();
  std::vector<Straggler> found_;
  std::set<int> named_;
};

}  // namespace weft
