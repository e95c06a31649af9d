#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "hf/renamed.hpp"

// LoRA: a linear layer W becomes W + alpha / rank * B A, and only the narrow matrices A and B are trained.

namespace weft {

/// After a module's name, as PEFT has them. A is [rank, in] and B is [out, rank], however W is stored.
inline constexpr const char* kAdapterA = ".lora_A.weight";
inline constexpr const char* kAdapterB = ".lora_B.weight";

inline bool is_adapter_tensor(const std::string& name) {
  return name.ends_with(kAdapterA) || name.ends_with(kAdapterB);
}

/// As PEFT matches a target: the module's whole name, or its last parts.
inline bool names_module(const std::string& target, const std::string& module) {
  return ("." + module).ends_with("." + target) || ("." + name_in_memory(module)).ends_with("." + target);
}

/// Whether a tensor lies in a module of that name, at any depth.
inline bool lies_within(const std::string& tensor, const std::string& module) {
  return ("." + tensor).find("." + module + ".") != std::string::npos;
}

struct Adapter {
  int64_t rank = 0;  ///< 0 for none
  double alpha = 0, dropout = 0;
  std::vector<std::string> targets = {};          ///< empty for every linear layer of the blocks
  std::vector<std::string> modules_to_save = {};  ///< that are trained whole
  bool starts_trained = false;                    ///< otherwise B starts at zero, so that the model starts as its base

  [[nodiscard]] double scale() const { return alpha / static_cast<double>(rank); }

  [[nodiscard]] bool saves(const std::string& tensor) const {
    return std::ranges::any_of(modules_to_save, [&](const std::string& module) { return lies_within(tensor, module); });
  }

  [[nodiscard]] bool adapts(const std::string& module, bool is_in_head) const {
    const auto names_it = [&](const std::string& target) { return names_module(target, module); };
    return rank > 0 && !saves(module + ".weight") &&
           (targets.empty() ? !is_in_head : std::ranges::any_of(targets, names_it));
  }
};

}  // namespace weft
