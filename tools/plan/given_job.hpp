#pragma once

#include "job/command_line.hpp"
#include "simulate/forecast.hpp"

namespace weft {

/// The job that the second word and the job keys give. It needs no data and no run's folder.
Job read_given_job(const Arguments& arguments);

/// That job, and the hardware that it is for.
struct GivenJob {
  explicit GivenJob(const Arguments& arguments);

  /// With the solver's policy, if the job asks for that.
  [[nodiscard]] PlannedJob plan() const;

  Job job;
  ModelSpec model;
  Cluster cluster;
  Resources resources;
};

/// Compiles the job. Only with --cluster or parallel.policy = auto does that depend on any hardware.
PlannedJob plan_given_job(const Arguments& arguments);

}  // namespace weft
