#include "kernels/cuda/capture.hpp"

#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

/// CUDA also keeps an error for the next caller who asks for the last one, as cuBLASLt does after each launch.
void check_capture(cudaError_t status) {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
  check(status, "capturing a pass");
}

void destroy_graph(cudaGraph_t graph) { check_release(cudaGraphDestroy(graph) == cudaSuccess, "a CUDA graph"); }

}  // namespace

std::shared_ptr<CUgraphExec_st> capture_graph(cudaStream_t stream, const std::function<void()>& launch) {
  // In this mode the threads of NCCL and of a background save may go on calling CUDA.
  check_capture(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr fault;
  try {
    launch();
  } catch (...) {
    fault = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const std::unique_ptr<CUgraph_st, void (*)(cudaGraph_t)> graph(captured, destroy_graph);
  if (fault) {
    static_cast<void>(cudaGetLastError());
    std::rethrow_exception(fault);
  }
  check_capture(status);
  cudaGraphExec_t made = nullptr;
  check_capture(cudaGraphInstantiate(&made, graph.get(), 0));
  std::shared_ptr<CUgraphExec_st> ready(
      made, [](cudaGraphExec_t own) { check_release(cudaGraphExecDestroy(own) == cudaSuccess, "a CUDA graph"); });
  check_capture(cudaGraphUpload(made, stream));  // or its first launch would allocate, inside a step
  return ready;
}

}  // namespace weft::cuda
