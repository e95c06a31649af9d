#pragma once

#include "hf/safetensors.hpp"

// Files have a matrix for each expert. weft keeps a layer's as one, end to end, under a name such as
// mlp.experts.0-7.up_proj.weight.
namespace weft {

/// Such as "mlp.experts.0-7", for the module "mlp".
std::string stack_name(const std::string& module, int64_t experts);

/// The names that files have for it: one for each expert or, if it is no stack, its own.
std::vector<std::string> members_of(const std::string& name);

/// The same with their shapes.
std::vector<NamedShape> members_of(const NamedShape& tensor);

/// Replaces the members of that stack with it, if there are any. Refuses members that are missing or unlike the first.
void stack_members(SafeTensors& stored, const std::string& name);

/// A router's state, after its module's name. The bias is part of the model, and stays in fp32. The shares of the last
/// step's picks serve only training, so checkpoints have them, and other files don't.
inline constexpr const char* kRouterBias = ".e_score_correction_bias";
inline constexpr const char* kPickShares = ".pick_shares";
inline constexpr const char* kBatchCounter = ".num_batches_tracked";

/// Batch normalisation's. They follow the data beside an adapter too, as in PEFT, and are then part of it.
inline bool is_running_statistic(const std::string& tensor) {
  return tensor.ends_with(".running_mean") || tensor.ends_with(".running_var");
}

}  // namespace weft
