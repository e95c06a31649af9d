#pragma once

#include <array>
#include <string>
#include <string_view>

namespace weft {

/// Transformers 5 gives a ViT's modules other names than its files have, and PEFT goes by those.
inline std::string name_in_memory(std::string name) {
  constexpr std::array<std::array<std::string_view, 2>, 7> kChanges{{{"vit.encoder.layer.", "vit.layers."},
                                                                     {"attention.query", "q_proj"},
                                                                     {"attention.key", "k_proj"},
                                                                     {"attention.value", "v_proj"},
                                                                     {"attention.output.dense", "attention.o_proj"},
                                                                     {"intermediate.dense", "mlp.fc1"},
                                                                     {"output.dense", "mlp.fc2"}}};
  if (!name.starts_with(kChanges[0][0])) return name;
  for (const auto& [stored, own] : kChanges) {
    if (const size_t at = name.find(stored); at != std::string::npos) name.replace(at, stored.size(), own);
  }
  return name;
}

}  // namespace weft
