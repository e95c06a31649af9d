#include "graph/ops/pixels.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

void pixels(const KernelCall& call) {
  const PixelOrder order(call.op_as<Pixels>(), call.inputs[0].type.shape);
  with_storage(call.outputs[0], [&]<class T>(T) {
    parallel_runs(call.outputs[0].type.elements(), [&](int64_t first, int64_t count) {
      for (int64_t at = first; at < first + count; ++at)
        narrow(order.element(call.inputs[0].data<float>(), at), call.outputs[0].data<T>()[at]);
    });
  });
}

}  // namespace

KernelList pixels_kernels() { return {{Pixels::kName, pixels}}; }

}  // namespace weft::cpu
