#pragma once

#include <optional>

#include "checkpoint/checkpoint.hpp"
#include "setup/setup.hpp"
#include "setup/weights.hpp"
#include "train/console.hpp"

namespace weft {

/// The record of this job before its first step.
RunRecord initial_record(const Setup& setup);

/// Restores the newest of the run's checkpoints that is whole, and returns its record; nothing if the run has none.
/// It says which it skipped and which settings have changed. It refuses another model's folder, and one whose
/// checkpoints are all damaged.
std::optional<RunRecord> resume(const World& world, const Setup& setup, const RankState& state, Console& console,
                                const Origin& origin);

/// Restores what the job takes from train.init_from, and returns the source of its base.
WeightSource branch(const World& world, const Setup& setup, const RankState& state, Console& console,
                    const Origin& origin);

/// Has the first rank, which holds the run's folder, write a new run's base there, and list it in its record.
void keep_base(const World& world, const Setup& setup, const Origin& origin, const WeightSource& source,
               Progress& progress, RunRecord& record);

/// Has an initial record go on from the one that was resumed, or branched from.
void take_over(const RunRecord& saved, const Setup& setup, bool is_resumed, RunRecord& record);

/// Fills the state from that very checkpoint and its base. `restarts` is as weights_from has it.
WeightSource load_from(const World& world, const Setup& setup, const RankState& state, const Origin& origin,
                       Contents contents, bool restarts);

}  // namespace weft
