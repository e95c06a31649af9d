#include "kernels/cuda/thread.cuh"
#include "kernels/latent.hpp"

namespace weft::cuda {
namespace {

struct ReadChannel {
  template <class T>
  __device__ float operator()(const T* array, int64_t at) const {
    return load<1>(array + at)[0];
  }
};

/// A warp takes a head.
template <class T, class Element>
__global__ void by_channel_kernel(Element element, int64_t heads, int64_t width, T* out) {
  const int64_t head = thread_index() / kWarp;
  for (int64_t i = lane_index(); head < heads && i < width; i += kWarp)
    store(Pack<1>{{element(head, i, ReadChannel{})}}, out + head * width + i);
}

template <template <class> class Element>
void by_channel(const Queue& queue, const KernelCall& call) {
  const Tensor& out = call.outputs[0];
  const int64_t heads = out.type.elements() / out.size(-1);
  with_storage(out, [&]<class T>(T) {
    launch_for(queue, by_channel_kernel<T, Element<T>>, heads * kWarp, Element<T>(call), heads, out.size(-1),
               out.data<T>());
  });
}

}  // namespace

KernelList latent_kernels() {
  return {{PartialRope::kName, by_channel<PartialRotation>}, {JoinKeys::kName, by_channel<JoinedKeys>}};
}

}  // namespace weft::cuda
