// Runs a Program against a clock, as the executor runs it against a device: one rank for each place along pp.
#pragma once

#include "program/program.hpp"
#include "target/cost_model.hpp"

namespace weft {

struct TimeSpan {
  double start = 0, end = 0;
};

enum class TrafficKind : uint8_t { kInPasses, kMessages, kChunks };

/// A transfer's time on a rank's links, or the time that the rank waits for one.
struct TrafficSpan : TimeSpan {
  TrafficKind kind = TrafficKind::kInPasses;
};

/// Where one rank's step goes. The three add up to the step.
struct RankTimes {
  double compute = 0;
  double communication = 0;  ///< that no computing hides, copies to and from the store too
  double bubble = 0;         ///< waiting for other stages' work
  /// Of the communication: collectives within passes, the pipeline's messages, the traffic in chunks, and offload.
  double in_passes = 0, in_messages = 0, in_chunks = 0, in_offload = 0;
  double slowdown = 0;                                   ///< of the computing: what the traffic beside it adds
  double traffic = 0;                                    ///< all transfers' time, hidden or not
  std::vector<TimeSpan> actions = {};                    ///< parallel to the timeline
  std::vector<TrafficSpan> transfers = {}, stalls = {};  ///< only if they are asked for
};

struct Simulation {
  double seconds = 0;
  std::vector<RankTimes> pp_ranks;
};

/// The slowest of a group's instances at one place along pp.
Reach reach_of(const Group& group, const Mesh& mesh, int pp_rank, const CostModel& costs);

/// `store_is_file` says where a CPU offloads to.
Simulation simulate(const Program& program, const CostModel& costs, bool store_is_file = false,
                    bool keeps_spans = false);

}  // namespace weft
