#pragma once

#include "job/job.hpp"
#include "plan/resolved_job.hpp"
#include "program/plan.hpp"

// A job's partition and schedule.

namespace weft {

/// The user's own schedule, if the job names a file.
std::optional<Schedule> read_rows_of_schedule(const Job& job);
/// The same, but it refuses one for another number of ranks.
std::optional<Schedule> read_schedule_file(const Job& job);

/// Whether the policy cuts between ops, and not only between layers.
bool cuts_inside_layers(Partition partition);

/// Gives the plan its stages and its schedule. Refuses a partition that would leave a stage empty, or a layer with no
/// stage or two.
void plan_pipeline(const ResolvedJob& job, const Graph& graph, Plan& plan);

}  // namespace weft
