#pragma once

#include "checkpoint/base.hpp"
#include "setup/origin.hpp"
#include "setup/setup.hpp"

// Where the values of a job's parameters come from.

namespace weft {

struct StartingWeights : WeightSource {
  bool is_pretrained = false;
};

/// For a job without an origin: model.path's or else random ones, and lora.from's or else a new adapter.
StartingWeights fresh_weights(const Setup& setup, std::vector<std::string>& notices);

/// For one with an origin, and perhaps another adapter than that has. `restarts` makes the origin's latest weights the
/// reference too. All ranks call it together, and it checks the origin's base, and any weights that no restore will.
WeightSource weights_from(const World& world, const Setup& setup, const Origin& origin, bool restarts,
                          Progress* progress);

}  // namespace weft
