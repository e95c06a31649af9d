#include "optimizer/optimizer.hpp"

#include <array>

#include "optimizer/adamw.hpp"
#include "optimizer/muon.hpp"

namespace weft {

std::span<const OptimizerKind> optimizer_kinds() {
  static constexpr std::array kKinds{OptimizerKind{"adamw", make_adamw},
                                     OptimizerKind{"muon", make_muon, "optimizer.momentum"}};
  return kKinds;
}

}  // namespace weft
