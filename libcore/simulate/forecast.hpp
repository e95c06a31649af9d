// What a planned job will take on a cluster.
#pragma once

#include "plan/planner.hpp"
#include "simulate/simulator.hpp"

namespace weft {

/// What `ranks` of the cluster give a job. Refuses a job for another kind of device.
Resources resources_on(const Cluster& cluster, const Job& job, int ranks);

/// Each product once forward, and once more for each of its operands that has a gradient.
double model_flops(const Graph& forward);

CostModel costs_for(const PlannedJob& planned, const Cluster& cluster);

struct Forecast {
  Simulation simulation;
  RankTimes mean;  ///< over the pipeline ranks
  double tokens_per_second = 0;
  double mfu = 0;  ///< the model's own products, without recomputation or filler rows, over the ranks' peak
  /// The step's seconds in nine runs of ten, by the errors of earlier predictions.
  std::array<double, 2> step_range = {};
  std::optional<double> run_seconds;   ///< none if its length is in epochs, and the data is not at hand
  std::optional<double> device_hours;  ///< of GPUs, or of cores
  int64_t checkpoint_bytes = 0;
  int64_t host_bytes = 0;  ///< that the fullest node's GPUs offload to it, and their snapshots
  bool fits = true;        ///< in the devices, and in the hosts
  std::string limit;       ///< what keeps it from being faster, in words

  [[nodiscard]] double step_seconds() const { return simulation.seconds; }
};

Forecast forecast(const PlannedJob& planned, const Cluster& cluster);

/// A checkpoint's tensors: the weights and the optimizer's state, in fp32.
int64_t checkpoint_bytes(const PlannedJob& planned);

}  // namespace weft
