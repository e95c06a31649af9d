#pragma once

#include "base/file.hpp"
#include "base/words.hpp"
#include "program/timeline.hpp"

// Schedules are data. Each of the named ones is a function that lists every rank's passes.

namespace weft {

/// Of stages times microbatches.
inline constexpr int64_t kMostPasses = 1 << 22;

enum class ScheduleKind : uint8_t { k1F1B, kGpipe, kInterleaved, kZbH1, kZbV };
Words words_of(ScheduleKind any);

/// How many stages a rank has unless the user says.
int usual_virtual_stages(ScheduleKind schedule);

/// The ranks that the schedule was designed to put its stages on: in turn or, for zb-v, there and back.
std::vector<int> usual_placement(ScheduleKind schedule, int ranks, int virtual_stages);

/// For any number of microbatches. On another placement than its usual one, it takes the order that the stages would
/// have on ranks of their own.
Schedule make_schedule(ScheduleKind kind, const std::vector<int>& rank_of_stage, int microbatches);

Schedule forward_only(Schedule schedule);

inline constexpr int64_t kMostScheduleBytes = int64_t{16} << 20;

/// A row for each pipeline rank, and a pass such as 0F3 in each cell. Refuses a schedule that repeats or skips work,
/// or would deadlock, and marks the pass.
Schedule parse_schedule(const std::string& csv, const Path& file);

}  // namespace weft
