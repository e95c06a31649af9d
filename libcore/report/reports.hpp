#pragma once

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "mesh/reshard.hpp"
#include "plan/planner.hpp"

// What weft-plan shows, for people and for programs.

namespace weft {

struct Report {
  std::string text;
  Json json;
};

/// `backward` is null if it was not asked for.
Report reshard_report(const Mesh& mesh, const TensorType& type, const Route& forward, const Route* backward);

/// Each parameter's spec and local shape, and every collective of a step.
Report shard_report(const PlannedJob& planned);

Report partition_report(const std::vector<int64_t>& weights, const Cuts& cuts, const std::vector<int>& rank_of_stage);
Report partition_report(const PlannedJob& planned);

/// `columns` is the terminal's width.
Report schedule_report(const Schedule& schedule, int columns);

}  // namespace weft
