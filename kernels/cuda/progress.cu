#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/launch.cuh"

namespace weft::cuda {
namespace {

__global__ void signal_kernel(int32_t* word, int32_t value) {
  if (threadIdx.x == 0) *static_cast<volatile int32_t*>(word) = value;
}

}  // namespace

/// A kernel, since a copy would queue behind offload's, and asking for an event may wait for a blocked launch.
void queue_signal(cudaStream_t stream, int32_t* word, int32_t value) {
  launch({stream, nullptr, 0}, signal_kernel, 1, dim3(kWarp), word, value);
}

}  // namespace weft::cuda
