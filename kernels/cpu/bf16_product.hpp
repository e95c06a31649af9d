#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "runtime/device.hpp"

namespace weft::cpu {

/// Whether the chip has bf16 instructions.
bool has_bf16_products();

/// Whether AVX512-BF16 multiplies a pair in the time that a float takes, as on AMD's chips. On Intel's it takes longer
/// than two floats.
bool has_fast_bf16_pairs();

/// oneDNN's kernels for those. Each shape gets one when it is first met, which all layers then share.
class Bf16Products {
 public:
  void multiply(const KernelCall& call);

 private:
  class Primitive;
  std::map<std::array<int64_t, 12>, std::vector<std::shared_ptr<Primitive>>> primitives_;  ///< of each shape's parts
  std::vector<std::vector<std::byte>> scratches_;                                          ///< one for each part
};

}  // namespace weft::cpu
