#pragma once

#include "checkpoint/checkpoint.hpp"
#include "transport/world.hpp"

namespace weft {

/// Fills those sections from a checkpoint of the same model, in any layout. All ranks call it together, and each reads
/// one share of the file. If it is damaged, all throw DamagedCheckpoint.
void restore_checkpoint(const World& world, const RankState& state, const Checkpoint& checkpoint,
                        std::span<const Section> sections = kSections);

}  // namespace weft
