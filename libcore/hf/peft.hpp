#pragma once

#include <string>
#include <vector>

#include "hf/safetensors.hpp"

// A LoRA adapter's folder, as PEFT saves it.

namespace weft {

inline constexpr const char* kAdapterConfigName = "adapter_config.json";
inline constexpr const char* kAdapterWeightsName = "adapter_model.safetensors";
/// Before a model's own name for each tensor.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr int64_t kMostAdapterRank = 4096;

struct PeftAdapter {
  Path folder;
  int64_t rank;
  double alpha, dropout;
  std::vector<std::string> targets;  ///< empty if the config has a regular expression
  std::vector<std::string> modules_to_save;
  std::string base_name;
  SafeTensors tensors;  ///< without the prefix
};

/// Refuses, by name, each setting that changes the arithmetic of plain LoRA.
PeftAdapter read_peft_adapter(const Path& folder);

}  // namespace weft
