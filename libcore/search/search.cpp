#include "search/search.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/threads.hpp"
#include "search/candidates.hpp"
#include "search/solver.hpp"

namespace weft {
namespace {

constexpr double kUsualWork = 4.5e5;
constexpr double kLeastWorkOfOne = 3e3;
constexpr size_t kAtOnce = 4;
/// An estimate comes from a graph and not from a program, so it may be this much too high.
constexpr double kEstimateMargin = 0.97;

/// Plans of one kind differ too little to be shown side by side.
using Kind = std::tuple<int64_t, int64_t, int64_t, ScheduleKind>;
Kind kind_of(const Candidate& own) { return {own.cp, own.tp, own.pp, own.schedule.choice}; }

/// What plans are ranked by. Hidden traffic and a full memory are where a forecast goes wrong, so each adds a little to
/// the time, which settles near ties.
double rank_of(const FoundPlan& plan) {
  constexpr double kForTraffic = 0.015, kForMemory = 0.005;
  const double seconds = plan.forecast.step_seconds();
  const double fullness =
      static_cast<double>(plan.planned.peak_bytes()) / static_cast<double>(plan.planned.job.memory_limit);
  return seconds * (1 + kForTraffic * std::min(1.0, plan.forecast.mean.traffic / seconds) + kForMemory * fullness);
}

/// Candidates of one variant tend to miss their estimates alike.
using Variant = std::tuple<Kind, bool, bool, int64_t, int64_t>;
Variant variant_of(const Candidate& own) {
  return {kind_of(own), own.sequence, own.zero >= 2, own.virtual_stages.value_or(0), own.ep};
}

/// The job as it was planned, but with `auto` only where that does something.
Job settled(Job job, const PlannedJob& planned, const CandidateLister& lister) {
  job.train.micro_batch = planned.job.train.micro_batch;
  job.parallel.virtual_stages = planned.job.parallel.virtual_stages;
  if (!lister.is_pinned("memory.recompute") && !planned.recomputes()) job.memory.recompute = Recompute::kNone;
  if (!lister.is_pinned("memory.offload") && !planned.offloads()) job.memory.offload = OffloadChoice::kNone;
  for (const char* key : kSearchedKeys) job.places.try_emplace(key, "the search");
  return job;
}

class Searcher {
 public:
  Searcher(CandidateLister& lister, const ModelSpec& model, const Resources& resources, const Cluster& cluster,
           size_t wanted)
      : lister_(lister),
        model_(model),
        resources_(resources),
        cluster_(cluster),
        wanted_(wanted),
        open_(lister.list(resources)) {}

  SearchResult run(double allowed_work) && {
    SearchResult result{{}, count_of(open_)};
    const std::vector<Candidate> all = open_;
    for (bool is_first = true; work_ < allowed_work && try_out(next_batch()); is_first = false) {
      if (!is_first || !best_.empty()) continue;
      // The job is short of memory, so a plan that fits at all comes before any faster ones.
      std::optional<Candidate> leanest = leanest_that_fits(all);
      if (leanest) {
        leanest->may_offload = true;
        try_out({*leanest});
      } else {
        allowed_work /= 4;
      }
    }
    if (compiled_ == 0 && first_refusal_) std::rethrow_exception(first_refusal_);
    result.compiled = compiled_;
    for (auto& [kind, plan] : best_) {
      const bool has_lost_a_tie =
          !result.plans.empty() && plan.forecast.step_seconds() < result.plans.back().forecast.step_seconds();
      if (!has_lost_a_tie && result.plans.size() < wanted_) result.plans.push_back(std::move(plan));
    }
    return result;
  }

  [[nodiscard]] bool fits_at_all() const { return leanest_that_fits(open_).has_value(); }

 private:
  /// Tries the few that need the least, each of another kind. Of those that need little enough, the fastest come first.
  [[nodiscard]] std::optional<Candidate> leanest_that_fits(std::vector<Candidate> all) const {
    const double little = static_cast<double>(lister_.limit_on(resources_)) / 2;
    std::ranges::stable_sort(all, {}, [&](const Candidate& own) { return std::max(own.need, little); });
    std::set<Kind> taken;
    std::erase_if(all,
                  [&](const Candidate& own) { return taken.size() == kAtOnce || !taken.insert(kind_of(own)).second; });
    std::vector<char> fits(all.size());
    on_a_few_threads(all.size(), [&](size_t i) {
      try {
        fits[i] = forecast(plan_job(lister_.leanest_job_for(all[i]), model_, resources_), cluster_).fits ? 1 : 0;
      } catch (const InputError&) {
        fits[i] = 0;
      }
    });
    const auto first = std::ranges::find(fits, 1);
    return first == fits.end() ? std::nullopt : std::optional(all[first - fits.begin()]);
  }

  /// Returns whether there were any.
  bool try_out(const std::vector<Candidate>& batch) {
    std::vector<std::optional<FoundPlan>> found(batch.size());
    std::vector<std::exception_ptr> refusals(batch.size());
    on_a_few_threads(batch.size(), [&](size_t i) {
      try {
        const Job job = lister_.job_for(batch[i]);
        PlannedJob planned = plan_job(job, model_, resources_);
        Forecast known = forecast(planned, cluster_);
        found[i] = {settled(job, planned, lister_), std::move(planned), std::move(known)};
      } catch (const InputError&) {
        refusals[i] = std::current_exception();
      }
    });
    for (size_t i = 0; i < batch.size(); ++i) {
      work_ += found[i] ? std::max(batch[i].work, kLeastWorkOfOne) : kLeastWorkOfOne;
      compiled_ += found[i] ? 1 : 0;
      if (!first_refusal_) first_refusal_ = refusals[i];
      learn(batch[i], std::move(found[i]));
    }
    return !batch.empty();
  }

  /// The time that a candidate must beat to be among the results.
  [[nodiscard]] double bar_for(const Candidate& candidate) const {
    const double last = best_.size() < wanted_ ? INFINITY : rank_of(best_[wanted_ - 1].second);
    const auto own = std::ranges::find(best_, kind_of(candidate), &std::pair<Kind, FoundPlan>::first);
    return own != best_.end() ? std::min(last, rank_of(own->second)) : last;
  }

  /// The most promising, each of another variant.
  std::vector<Candidate> next_batch() {
    std::erase_if(open_, [&](const Candidate& own) { return own.estimate * kEstimateMargin >= bar_for(own); });
    std::vector<std::pair<double, size_t>> order;
    for (size_t i = 0; i < open_.size(); ++i) {
      const auto miss = misses_.find(variant_of(open_[i]));
      order.emplace_back(open_[i].estimate * (miss == misses_.end() ? 1 : miss->second), i);
    }
    std::ranges::sort(order);
    std::vector<Candidate> batch;
    std::set<Variant> taken;
    for (const auto& [promise, i] : order) {
      if (batch.size() == kAtOnce) break;
      if (taken.insert(variant_of(open_[i])).second)
        batch.push_back(std::exchange(open_[i], Candidate{.estimate = INFINITY}));
    }
    return batch;
  }

  void learn(const Candidate& candidate, std::optional<FoundPlan> found) {
    constexpr double kMissOfAFailure = 1.03;
    const bool fits = found && found->forecast.fits;
    const auto [miss, is_new] = misses_.try_emplace(variant_of(candidate), 1);
    if (!fits) {
      miss->second *= kMissOfAFailure;
      return;
    }
    const double seconds = found->forecast.step_seconds();
    miss->second = is_new ? seconds / candidate.estimate : std::min(seconds / candidate.estimate, miss->second * 1.01);
    const auto same = std::ranges::find(best_, kind_of(candidate), &std::pair<Kind, FoundPlan>::first);
    if (same != best_.end() && rank_of(*found) >= rank_of(same->second)) return;
    if (same != best_.end()) best_.erase(same);
    best_.emplace_back(kind_of(candidate), std::move(*found));
    std::ranges::stable_sort(best_, {}, [](const auto& own) { return rank_of(own.second); });
    if (best_.size() > 2 * wanted_) best_.pop_back();  // the rest stand in for those that lose near ties
  }

  CandidateLister& lister_;
  const ModelSpec& model_;
  Resources resources_;
  const Cluster& cluster_;
  size_t wanted_;
  std::vector<Candidate> open_;
  std::map<Variant, double> misses_;  ///< time over estimate
  std::vector<std::pair<Kind, FoundPlan>> best_;
  std::exception_ptr first_refusal_;
  double work_ = 0;
  int compiled_ = 0;
};

/// Doubles the ranks until something fits, and then tries the quarters in between, in whole nodes.
std::optional<int> ranks_needed(CandidateLister& lister, const Job& job, const ModelSpec& model, int ranks,
                                const Cluster& cluster) {
  const auto fits_on = [&](int64_t count) {
    try {
      const Resources resources = resources_on(cluster, job, static_cast<int>(count));
      return Searcher(lister, model, resources, cluster, 1).fits_at_all();
    } catch (const InputError&) {
      return false;
    }
  };
  // One node's ranks share its memory, so more of them gain only under a limit of the user's.
  const int64_t most =
      cluster.node_ranks == 0 && !job.memory.limit.bytes ? 0 : std::min<int64_t>(cluster.most_ranks(), 1 << 17);
  for (int64_t low = ranks; low * 2 <= most; low *= 2) {
    if (!fits_on(low * 2)) continue;
    for (int64_t quarters = 5; quarters < 8; ++quarters) {
      const int64_t count = round_up(ceil_div(low * quarters, 4),
                                     low >= cluster.node_ranks ? std::max<int64_t>(1, cluster.node_ranks) : 1);
      if (count < low * 2 && fits_on(count)) return static_cast<int>(count);
    }
    return static_cast<int>(low * 2);
  }
  return std::nullopt;
}

}  // namespace

SearchResult search_plans(const Job& job, const ModelSpec& model, const Resources& resources, const Cluster& cluster,
                          const SearchOptions& options) {
  CandidateLister lister(job, model, cluster);
  SearchResult result = Searcher(lister, model, resources, cluster, options.plans).run(kUsualWork * options.effort);
  if (result.plans.empty()) result.ranks_needed = ranks_needed(lister, job, model, resources.ranks, cluster);
  for (FoundPlan& plan : result.plans) {
    if (!job.parallel.policy.is(PolicyChoice::kAuto)) break;
    plan.planned = plan_with_solver(plan.job, model, resources, cluster);
    plan.job.parallel.solved_policy = plan.planned.job.parallel.solved_policy;
    plan.forecast = forecast(plan.planned, cluster);
  }
  std::ranges::stable_sort(result.plans, {}, [](const FoundPlan& plan) { return plan.forecast.step_seconds(); });
  return result;
}

std::string nothing_fits(const SearchResult& result, const Job& job, const Resources& resources) {
  const std::string problem = fmt::format("no layout of {} fits in {} a rank", counted(resources.ranks, "rank"),
                                          format_bytes(job.memory.limit.bytes.value_or(resources.memory)));
  if (result.ranks_needed) return fmt::format("{}; {} would", problem, counted(*result.ranks_needed, "rank"));
  std::vector<std::string> pinned;
  std::ranges::copy_if(kSearchedKeys, std::back_inserter(pinned),
                       [&](const char* key) { return job.places.contains(key); });
  return fmt::format("{}, and more ranks would not help; lower data.seq_len, {}or plan for a cluster with more memory",
                     problem, pinned.empty() ? "" : fmt::format("leave {} to the search, ", alternatives(pinned)));
}

}  // namespace weft
