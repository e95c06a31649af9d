#pragma once

#include <set>

#include "kernels/cuda/kernels.hpp"
#include "runtime/gpu.hpp"

// The experts' products. Their rows are counted on the device, so a step never waits for the host.
namespace weft::cuda {

/// weft's own kernel, for any size and precision. It uses no tensor cores.
void plain_grouped_product(const Queue& queue, const KernelCall& call);

/// For a weights' gradient: gives each expert that has no rows its addend, or zeros.
void fill_idle_experts(const Queue& queue, const KernelCall& call);

/// CUTLASS's kernels, in cutlass/. They take bf16 whose rows are multiples of 16 bytes, and leave idle experts alone.
Kernel prepare_on_ampere(const Queue& queue, const KernelCall& call);
Kernel prepare_on_hopper(const Queue& queue, const KernelCall& call, int multiprocessors);

/// The fastest of those that takes the call. It says why if bf16 gets the plain one.
Kernel prepare_grouped_product(const Queue& queue, const KernelCall& call, const GpuFacts& card,
                               std::set<std::string>& notices);

}  // namespace weft::cuda
