#include "graph/ops/pixels.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <class T>
__global__ void pixels_kernel(PixelOrder order, const float* images, int64_t elements, T* out) {
  const int64_t at = thread_index();
  if (at < elements) store(Pack<1>{{order.element(images, at)}}, out + at);
}

void pixels(const Queue& queue, const KernelCall& call) {
  const Tensor& out = call.outputs[0];
  with_storage(out, [&]<class T>(T) {
    launch_for(queue, pixels_kernel<T>, out.type.elements(),
               PixelOrder(call.op_as<Pixels>(), call.inputs[0].type.shape), call.inputs[0].data<float>(),
               out.type.elements(), out.data<T>());
  });
}

}  // namespace

KernelList pixels_kernels() { return {{Pixels::kName, pixels}}; }

}  // namespace weft::cuda
