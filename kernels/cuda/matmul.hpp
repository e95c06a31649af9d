#pragma once

#include <cublasLt.h>

#include <memory>

#include "kernels/cuda/kernels.hpp"

namespace weft::cuda {

using CublasLt = std::unique_ptr<cublasLtContext, void (*)(cublasLtHandle_t)>;

CublasLt start_cublas_lt();

/// The alignment that all the call's operands have, at this launch and every later one.
uint32_t alignment_of(const KernelCall& call);

/// cuBLASLt's first choices for a product with its bias, addend and epilogue, as kernels; none if it declines.
/// They are to use that many multiprocessors; 0 for all.
std::vector<Kernel> matmul_kernels(cublasLtHandle_t handle, const Queue& queue, const KernelCall& call, int choices,
                                   int multiprocessors);

}  // namespace weft::cuda
