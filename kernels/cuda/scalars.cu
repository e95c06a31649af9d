#include "kernels/cuda/launch.cuh"

namespace weft::cuda {
namespace {

/// The numbers travel as its argument, so the host has no buffer to keep until they have arrived.
__global__ void write_scalars_kernel(DeviceScalars scalars, DeviceScalars* out) {
  if (threadIdx.x == 0) *out = scalars;
}

}  // namespace

void write_scalars(const Queue& queue, const StepScalars& scalars) {
  const DeviceScalars all{scalars.seed,
                          scalars.step,
                          scalars.loss_scale,
                          static_cast<float>(scalars.lr),
                          static_cast<float>(scalars.updates()),
                          scalars.token_scale};
  launch(queue, write_scalars_kernel, 1, dim3(kWarp), all, queue.scalars);
}

}  // namespace weft::cuda
