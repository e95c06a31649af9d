#pragma once

#include "kernels/cuda/cuda_device.hpp"
#include "runtime/gpu.hpp"

namespace weft::cuda {

/// For ranks that each have their own GPU, or their own NCCL_HOSTID.
std::unique_ptr<Transport> make_nccl_transport(CudaDevice& device, Bootstrap bootstrap);

}  // namespace weft::cuda
