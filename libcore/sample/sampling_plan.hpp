#pragma once

#include <optional>

#include "program/program.hpp"
#include "sample/sampling_device.hpp"
#include "sample/sampling_graph.hpp"

namespace weft {

/// Programs for runs of several lengths, which share one arena and have their weights and caches in the same places.
struct SamplingPlan {
  SamplingShape shape;
  std::vector<Program> programs;  ///< from the longest run to the shortest

  [[nodiscard]] int64_t arena_bytes() const;
};

/// For that many texts, of at most `prompt` tokens and then `drawn` more. It refuses a `batch` that memory has no room
/// for; without one, it takes the device's usual one, or as much of that as fits.
SamplingPlan plan_sampling(const TrainedModel& model, const SamplingDevice& device, int64_t texts, int64_t prompt,
                           int64_t drawn, std::optional<int64_t> batch);

}  // namespace weft
