#pragma once

#include "graph/ops/activation.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {

struct Activated {
  float value;
  float slope;
};

/// x * sigmoid(u), where u is a function of x with slope `u_slope`. The fast exponential and division are good to a
/// few ulp, and keep the kernel bound by memory.
__device__ inline Activated gated_by(float x, float u, float u_slope) {
  const float gate = __fdividef(1, 1 + __expf(-fmaxf(u, -60)));
  return {x * gate, x * u_slope * gate * (1 - gate) + gate};
}

template <ActivationKind Kind>
__device__ Activated activate(float x) {
  if constexpr (Kind == ActivationKind::kSilu) {
    return gated_by(x, x, 1);
  } else if constexpr (Kind == ActivationKind::kGeluTanh) {
    constexpr float kLinear = 2 * 0.7978845608F;  // (1 + tanh(u)) / 2 is sigmoid(2u)
    constexpr float kCubic = kLinear * 0.044715F;
    return gated_by(x, x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x);
  } else if constexpr (Kind == ActivationKind::kGeluErf) {
    const float below = 0.5F + 0.5F * erff(x * 0.70710678F);
    return {x * below, below + x * 0.39894228F * __expf(-0.5F * x * x)};
  } else if constexpr (Kind == ActivationKind::kTanh) {
    const float value = tanhf(x);
    return {value, 1 - value * value};
  } else {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  }
}

}  // namespace weft::cuda
