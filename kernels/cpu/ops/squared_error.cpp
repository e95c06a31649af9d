#include "graph/ops/squared_error.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {

void squared_error(const KernelCall& call) {
  const float weight = call.op_as<SquaredError>().gradient_weight;
  const double* before = call.addends[0].data<double>();
  double sum = before != nullptr ? *before : 0;
  with_storage(call.inputs[0], [&]<class T>(T) {
    for (int64_t token = 0; token < call.inputs[1].type.elements(); ++token) {
      const float error = error_of(widen(call.inputs[0].data<T>()[token]), call.inputs[1].data<int32_t>()[token]);
      sum += double{error} * error;
      if (weight != 0) narrow(2 * error * weight * call.scalars.loss_scale, call.outputs[1].data<T>()[token]);
    }
  });
  *call.outputs[0].data<double>() = sum;
}

KernelList squared_error_kernels() { return {{SquaredError::kName, squared_error}}; }

}  // namespace weft::cpu
