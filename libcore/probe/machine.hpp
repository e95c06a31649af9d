// The profile of the machine that this process runs on.
#pragma once

#include "job/job.hpp"
#include "runtime/node.hpp"
#include "target/cluster.hpp"

namespace weft {

/// How many steps of each trial are timed.
inline constexpr int kQuickSteps = 4;
inline constexpr int kThoroughSteps = 9;

/// Measures up to `most_cores` of `limits.own`, all busy at once: as one-thread ranks, and as ranks of several threads.
/// The links between ranks are only estimated, from the memory's bandwidth.
Cluster measure_cpus(const NodeLimits& limits, const std::vector<DType>& precisions, int steps, int most_cores);

/// Where this machine's profile for that kind of device is kept; empty if there is no home folder.
Path cached_profile(const NodeLimits& limits, DeviceKind device);

/// The kept profile that suits the job. If there is none, it measures the CPUs for a few seconds, says so on standard
/// error, and keeps that. Refuses a job for GPUs that weft-probe has not measured.
Cluster this_machine(const Job& job, const NodeLimits& limits);

}  // namespace weft
