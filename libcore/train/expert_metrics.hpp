#pragma once

#include <optional>

#include "runtime/executor.hpp"

namespace weft {

/// How a step's tokens were routed.
struct ExpertMetrics {
  struct Layer {
    std::string name;
    double busiest;  ///< the picks of its busiest expert, over the mean
  };
  std::vector<Layer> layers = {};
  int64_t idle = 0;         ///< experts that no token picked
  double balance_loss = 0;  ///< before its weight; 1 at an even load
  int64_t extra_rounds = 0;
};

/// Takes the expert layers' totals out of the step's. Nothing if there are none.
std::optional<ExpertMetrics> take_expert_metrics(StepTotals& totals, const Program& program, int64_t tokens);

}  // namespace weft
