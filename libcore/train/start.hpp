// The state that a launch starts from: the run's own checkpoint, another run's, or a model's weights.
#pragma once

#include "checkpoint/run_lock.hpp"
#include "train/resume.hpp"

namespace weft {

/// Takes the run's folder, unless the root holds it already.
void claim_folder(const World& world, const Job& job, std::optional<RunLock>& lock);

struct LoadedState {
  std::string source;  ///< in words
  std::optional<BestCheckpoint> resumed_best = {};
};

/// Fills the state, and brings an initial record up to it. A new run's folder is made only after its weights have
/// loaded.
LoadedState load_state(const World& world, const Setup& setup, const Origin& origin, const RankState& state,
                       std::optional<RunLock>& lock, Console& console, RunRecord& record);

}  // namespace weft
