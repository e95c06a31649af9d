// Finds a job's fastest layouts, by compiling and simulating the most promising.
#pragma once

#include "simulate/forecast.hpp"

namespace weft {

struct FoundPlan {
  Job job;  ///< the user's, with the searched keys set
  PlannedJob planned;
  Forecast forecast;
};

struct SearchResult {
  /// Those that fit, best first. No two have the same mesh and schedule.
  std::vector<FoundPlan> plans;
  int candidates = 0;
  int compiled = 0;
  std::optional<int> ranks_needed = std::nullopt;  ///< if nothing fits: a number of ranks on which something does
};

struct SearchOptions {
  int plans = 5;
  /// Times the usual work. Work is counted and not timed, so that every machine finds the same plans.
  double effort = 1;
};

/// Keeps every key that the user has set. With parallel.policy = auto, it solves for the policies of the best plans.
SearchResult search_plans(const Job& job, const ModelSpec& model, const Resources& resources, const Cluster& cluster,
                          const SearchOptions& options = {});

/// Why a search found nothing, and what would do.
std::string nothing_fits(const SearchResult& result, const Job& job, const Resources& resources);

}  // namespace weft
