#pragma once

#include "checkpoint/checkpoint.hpp"
#include "transport/world.hpp"

namespace weft {

/// Fills the state from a checkpoint of the same model, in any layout. All ranks call it together, and each reads
/// one share of the file. If it is damaged, all throw DamagedCheckpoint.
void restore_checkpoint(const World& world, const RankState& state, const Checkpoint& checkpoint,
                        Contents contents = Contents::kAllState);

}  // namespace weft
