#include "graph/ops/squared_error.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <class T>
__global__ void squared_error_kernel(const T* predictions, const int32_t* targets, int64_t tokens,
                                     const DeviceScalars* scalars, float weight, double* terms, T* gradient) {
  const int64_t token = thread_index();
  if (token >= tokens) return;
  const float error = error_of(load<1>(predictions + token)[0], targets[token]);
  terms[token] = double{error} * error;
  if (gradient != nullptr) store(Pack<1>{{2 * error * weight * scalars->loss_scale}}, gradient + token);
}

}  // namespace

void squared_error(const Queue& queue, const KernelCall& call) {
  const float weight = call.op_as<SquaredError>().gradient_weight;
  const int64_t tokens = call.inputs[1].type.elements();
  auto* terms = workspace_of<double>(call, tokens);
  with_storage(call.inputs[0], [&]<class T>(T) {
    launch_for(queue, squared_error_kernel<T>, tokens, call.inputs[0].data<T>(), call.inputs[1].data<int32_t>(), tokens,
               queue.scalars, weight, terms, weight != 0 ? call.outputs[1].data<T>() : nullptr);
  });
  sum_terms(queue, terms, tokens, 1, call.addends[0], call.outputs[0]);
}

KernelList squared_error_kernels() { return {{SquaredError::kName, squared_error}}; }

}  // namespace weft::cuda
