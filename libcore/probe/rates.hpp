#pragma once

#include "runtime/device.hpp"
#include "target/cluster.hpp"

namespace weft {

struct MeasuredRates {
  Rates rates;
  double launch_seconds = 0;
  double jitter = 0;
  int64_t widest = 0;  ///< the width of the largest model that it trained
};

/// Trains one-block models of doubling widths for `steps` each, and times every instruction, so that kernels meet the
/// caches as they do in a job. It stops at `widest` or, without one, once a step is slow enough to show the top rates.
MeasuredRates measure_rates(Device& device, const Target& target, DType precision, int steps, int64_t widest = 0);

}  // namespace weft
