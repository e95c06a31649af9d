#include "pipeline/partition.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/lists.hpp"

namespace weft {
namespace {

/// A stage from item i to item j weighs ends_[j] - starts_[i], so of the starts that earlier stages can reach, only the
/// highest matters. That makes one trial of a cap linear for each stage, though a longer stage may be a lighter one.
class Balancer {
 public:
  Balancer(const std::vector<int64_t>& weights, int stages, const std::vector<int64_t>& crossing)
      : stages_(stages), slack_(count_of(weights) - stages), sums_(weights.size() + 1) {
    std::partial_sum(weights.begin(), weights.end(), sums_.begin() + 1);
    starts_ = ends_ = sums_;
    for (size_t i = 1; i < crossing.size(); ++i) {
      starts_[i] -= crossing[i];
      ends_[i] += crossing[i];
    }
    reachable_.assign(stages + 1, std::vector<bool>(slack_ + 1));
    reachable_[0][0] = true;
  }

  Cuts best_cuts() {
    int64_t low = sums_.back() / stages_;
    int64_t high = std::ranges::max(ends_) - std::ranges::min(starts_);
    while (low < high) {
      const int64_t cap = std::midpoint(low, high);
      if (fits(cap)) {
        high = cap;
      } else {
        low = cap + 1;
      }
    }
    fits(low);
    Cuts cuts(stages_ + 1);
    cuts.back() = stages_ + slack_;
    for (int stage = stages_ - 1; stage > 0; --stage) cuts[stage] = fairest_start(stage, cuts[stage + 1], low);
    return cuts;
  }

 private:
  /// reachable_[s][extra] says whether s stages within the cap can hold exactly s + extra items.
  bool fits(int64_t cap) {
    for (int stage = 0; stage < stages_; ++stage) {
      int64_t highest = INT64_MIN;
      for (int extra = 0; extra <= slack_; ++extra) {
        if (reachable_[stage][extra]) highest = std::max(highest, starts_[stage + extra]);
        reachable_[stage + 1][extra] = highest >= ends_[stage + 1 + extra] - cap;
      }
    }
    return reachable_[stages_][slack_];
  }

  /// By weight, and then by number. A tie leaves the less to the earlier stages, which keep the most microbatches in
  /// flight.
  [[nodiscard]] int fairest_start(int stage, int end, int64_t cap) const {
    const double fair = static_cast<double>(sums_[end]) / (stage + 1);
    const auto unfairness = [&](int start) {
      return std::pair(std::abs(static_cast<double>(sums_[end] - sums_[start]) - fair),
                       std::abs(int64_t{end - start} * (stage + 1) - end));
    };
    int best = -1;
    for (int start = stage; start < end; ++start) {
      if (!reachable_[stage][start - stage] || ends_[end] - starts_[start] > cap) continue;
      if (best < 0 || unfairness(start) < unfairness(best)) best = start;
    }
    return best;
  }

  int stages_, slack_;
  std::vector<int64_t> sums_, starts_, ends_;
  std::vector<std::vector<bool>> reachable_;
};

void append_even_cuts(Cuts& cuts, int items, int parts) {
  for (int part = 0; part < parts; ++part)
    cuts.push_back(cuts.back() + items / parts + (part >= parts - items % parts ? 1 : 0));
}

void check_enough(int items, int64_t stages) {
  if (stages < 1 || stages > items) fail("{} items cannot fill {} stages", items, stages);
}

}  // namespace

Cuts balanced_cuts(const std::vector<int64_t>& weights, int stages, const std::vector<int64_t>& crossing) {
  check_enough(count_of(weights), stages);
  return Balancer(weights, stages, crossing).best_cuts();
}

Cuts uniform_cuts(int items, int ranks, int virtual_stages) {
  check_enough(items, int64_t{ranks} * virtual_stages);
  Cuts bands{0};
  append_even_cuts(bands, items, virtual_stages);
  Cuts cuts{0};
  for (int band = 0; band < virtual_stages; ++band) append_even_cuts(cuts, bands[band + 1] - bands[band], ranks);
  return cuts;
}

Ranges ranges_of(const Cuts& cuts, const std::vector<int>& rank_of_stage) {
  Ranges ranges(std::ranges::max(rank_of_stage) + 1);
  for (size_t stage = 0; stage < rank_of_stage.size(); ++stage)
    ranges[rank_of_stage[stage]].push_back({cuts[stage], cuts[stage + 1]});
  return ranges;
}

}  // namespace weft
