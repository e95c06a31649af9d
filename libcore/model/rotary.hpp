#pragma once

#include <vector>

#include "graph/parameter.hpp"
#include "hf/config.hpp"

namespace weft {

/// Radians a position, for each pair of a head's channels. Reads rope_parameters, or rope_theta and rope_scaling.
std::vector<float> rotary_frequencies(const Config& config, int64_t head_dim);

/// The table that the Rope op reads.
Constant rotary_table(const std::vector<float>& frequencies, int64_t positions);

}  // namespace weft
