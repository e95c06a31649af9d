#pragma once

#include <functional>
#include <vector>

#include "graph/parameter.hpp"
#include "hf/config.hpp"

namespace weft {

struct Rotary {
  using Frequencies = std::function<std::vector<float>(int64_t length)>;

  /// Radians a position, for each pair of a head's channels. Some scalings go by the length of the context.
  Frequencies frequencies;
  float magnitude = 1;      ///< of the cosines and sines
  double score_factor = 1;  ///< what DeepSeek multiplies attention's scale by
};

/// Where a family's config has its rotation, and what it takes for absent keys.
struct RotaryKeys {
  double theta = 10000;
  const char* theta_key = "rope_theta";
  /// Of the share of a head that is rotated, if the family can rotate less than all.
  const char* share_key = nullptr;
  double share = 1;
  const char* layer_type = nullptr;  ///< where rope_parameters has a table for each
  bool knows_only_longrope = false;  ///< as Phi-3, whose older configs have other names for it
};

/// Reads rope_parameters, or rope_theta and rope_scaling.
Rotary read_rotary(const Config& config, int64_t whole_head, const RotaryKeys& keys = {});

/// The table that the Rope op reads.
Constant rotary_table(const Rotary& rotary, int64_t positions, int64_t length);

}  // namespace weft
