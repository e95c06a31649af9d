#pragma once

#include <cuda_runtime.h>

#include "runtime/gpu.hpp"

namespace weft::cuda {

/// The current GPU as a Device. Its addresses are device pointers, and its events are cudaEvent_t.
class CudaDevice : public Device {
 public:
  [[nodiscard]] virtual cudaStream_t handle_of(Stream stream) const = 0;
};

using OwnedStream = std::unique_ptr<CUstream_st, void (*)(cudaStream_t)>;

/// A further stream with the priority of that one.
OwnedStream make_stream(Stream role);

/// Device::signal, on any stream.
void queue_signal(cudaStream_t stream, int32_t* word, int32_t value);

std::unique_ptr<CudaDevice> make_cuda_device(const GpuFacts& card, const Target& target);

}  // namespace weft::cuda
