#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <memory>

namespace weft::cuda {

/// A CUDA graph of what `launch` queues on the stream, ready to be launched there. If CUDA or a library declines, it
/// throws the reason, and the stream is as it was.
std::shared_ptr<CUgraphExec_st> capture_graph(cudaStream_t stream, const std::function<void()>& launch);

}  // namespace weft::cuda
