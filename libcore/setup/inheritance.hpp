#pragma once

#include "setup/origin.hpp"

// What a job takes over from the checkpoint that it goes on from, before its model is built.

namespace weft {

/// If model.path is gone, and the origin has a base, that stands in for it.
void fall_back_on_base(Job& job, const Origin& origin);

/// A job that asks for no other adapter goes on with the origin's. A branch with another adapter or objective takes
/// only the weights; a run's own folder refuses those. The objective must be settled.
void inherit_adapter(Job& job, const Origin& origin, bool trains);

}  // namespace weft
