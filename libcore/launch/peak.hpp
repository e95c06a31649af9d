#pragma once

#include "runtime/gpu.hpp"

namespace weft {

/// The FLOP/s that a rank's MFU is a share of: the data sheet's for a GPU that weft knows, and otherwise those of a
/// large product, which it times. `gpu` is null for a CPU.
double peak_flops(Device& device, const Target& target, DType precision, const GpuFacts* gpu);

}  // namespace weft
