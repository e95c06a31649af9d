#pragma once

#include <cmath>

#include "base/error.hpp"
#include "base/half.hpp"
#include "base/portable.hpp"
#include "runtime/device.hpp"
#include "target/workspace.hpp"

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

/// What brings a gradient of that norm within the limit, where 0 is none.
template <class Real>
WEFT_PORTABLE Real clip_factor(Real norm, Real limit) {
  const Real factor = limit / (norm + Real{1e-6});
  return limit > 0 && factor < 1 ? factor : 1;
}

}  // namespace weft
