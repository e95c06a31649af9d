#pragma once

#include "graph/ops/experts.hpp"

// What a job and a model say of a mixture of experts as a whole.
namespace weft {

enum class Balance : uint8_t { kAuto, kNone, kLoss, kBias };
inline Words words_of(Balance /*any*/) { return {"auto", "none", "loss", "bias"}; }

/// How the experts' load is kept even.
struct Balancing {
  Balance balance = Balance::kAuto;
  double balance_weight = 0.001;
  double bias_rate = 0.001;
};

struct Mixture {
  int64_t experts = 0;    ///< the greatest divisor of each layer's number; 0 for a dense model
  int64_t picks = 0;      ///< the most of any layer
  bool has_bias = false;  ///< in every router
  double balance_weight = Balancing().balance_weight;  ///< as the config has it
};

/// The names of an expert layer's totals are these and then its own.
inline constexpr const char* kPicksTotal = "picks of ";
inline constexpr const char* kBalanceTotal = "balance of ";
inline constexpr const char* kRoundsTotal = "extra rounds of ";

}  // namespace weft
