#pragma once

#include <cmath>

#include "base/error.hpp"
#include "base/half.hpp"
#include "runtime/device.hpp"

// What the kernels of every device share.

namespace weft {

/// The workspace as `count` values. Fails if the op's statement of its workspace has fallen behind its kernel.
template <class T>
T* workspace_of(const KernelCall& call, int64_t count) {
  if (count * static_cast<int64_t>(sizeof(T)) > call.workspace.type.bytes()) {
    fail("{} needs more workspace than it was given", call.op->name());
  }
  return call.workspace.data<T>();
}

/// Calls body(T{}) with the type that the tensor's elements are stored as.
template <class Body>
void with_storage(const Tensor& tensor, const Body& body) {
  if (tensor.type.dtype == DType::kBF16) return body(BFloat16{});
  body(float{});
}

/// The width of the rows that an elementwise op goes by: that of its strided operands or, with none, all its elements.
inline int64_t elementwise_width(const KernelCall& call) {
  for (const std::vector<Tensor>* tensors : {&call.inputs, &call.outputs}) {
    for (const Tensor& tensor : *tensors) {
      if (tensor.pitch.is_strided()) return tensor.pitch.width;
    }
  }
  return call.inputs[0].type.elements();
}

/// One step of AdamW is: weight * kept - rate * first / (sqrt(second) * unbias + eps), after each moment has become
/// itself * beta + its new term * rest.
struct AdamFactors {
  float kept, rate, unbias, beta1, beta2, rest1, rest2, eps, clip;
};

inline AdamFactors adam_factors(const StepScalars& step, bool decays) {
  const auto age = static_cast<double>(step.step - step.steps_skipped);
  const auto narrowed = [](auto... values) { return AdamFactors{static_cast<float>(values)...}; };
  return narrowed(decays ? 1 - step.lr * step.weight_decay : 1, step.lr / (1 - std::pow(step.beta1, age)),
                  1 / std::sqrt(1 - std::pow(step.beta2, age)), step.beta1, step.beta2, 1 - step.beta1, 1 - step.beta2,
                  step.eps, step.clip);
}

}  // namespace weft
