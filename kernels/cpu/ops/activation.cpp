#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/activation.cpp"
#include "graph/ops/activation.hpp"

#include <hwy/foreach_target.h>

#include "graph/ops/grouped.hpp"
#include "kernels/cpu/simd-inl.hpp"
#include "kernels/dispatch.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

struct Activated {
  Vec value;
  Vec slope;
};

HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / (splat(1) + exp(hn::Neg(hn::Max(x, splat(-60))))); }

/// x * sigmoid(u), where u is a function of x with slope `u_slope`.
HWY_INLINE Activated gated_by(Vec x, Vec u, Vec u_slope) {
  const Vec gate = sigmoid(u);
  return {x * gate, hn::MulAdd(x * u_slope, gate * (splat(1) - gate), gate)};
}

/// The normal distribution's function comes from Abramowitz and Stegun 7.1.26, which is good to 1.5e-7.
HWY_INLINE Activated exact_gelu(Vec x) {
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F * 0.70710678F), splat(1));
  Vec series = hn::MulAdd(t, splat(1.061405429F), splat(-1.453152027F));
  series = hn::MulAdd(series, t, splat(1.421413741F));
  series = hn::MulAdd(series, t, splat(-0.284496736F));
  series = hn::MulAdd(series, t, splat(0.254829592F));
  const Vec bell = exp(splat(-0.5F) * x * x);
  const Vec tail = splat(0.5F) * series * t * bell;
  const Vec below = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {x * below, hn::MulAdd(x * bell, splat(0.39894228F), below)};
}

template <ActivationKind Kind>
HWY_INLINE Activated activate(Vec x) {
  if constexpr (Kind == ActivationKind::kSilu) {
    return gated_by(x, x, splat(1));
  } else if constexpr (Kind == ActivationKind::kGeluTanh) {
    constexpr float kLinear = 2 * 0.7978845608F;  // (1 + tanh(u)) / 2 is sigmoid(2u)
    constexpr float kCubic = kLinear * 0.044715F;
    const Vec square = x * x;
    return gated_by(x, x * hn::MulAdd(square, splat(kCubic), splat(kLinear)),
                    hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
  } else if constexpr (Kind == ActivationKind::kGeluErf) {
    return exact_gelu(x);
  } else if constexpr (Kind == ActivationKind::kTanh) {
    const Vec value = hn::MulAdd(sigmoid(x + x), splat(2), splat(-1));
    return {value, splat(1) - value * value};
  } else {
    return {hn::IfThenZeroElse(x < splat(0), x), hn::IfThenElseZero(x > splat(0), splat(1))};
  }
}

template <class T, ActivationKind Kind>
void forward(const KernelCall& call) {
  parallel_elements<T>(call, [&](const auto& at, int64_t count) HWY_ATTR {
    const T* x = at(call.inputs[0]);
    const T* up = call.inputs.size() > 1 ? at(call.inputs[1]) : nullptr;
    T* out = at(call.outputs[0]);
    for_each_span(count, [&](auto span) HWY_ATTR {
      const Vec value = activate<Kind>(span.get(x)).value;
      span.put(up != nullptr ? value * span.get(up) : value, out);
    });
  });
}

template <class T, ActivationKind Kind>
void backward(const KernelCall& call) {
  const bool gated = call.outputs.size() > 1;
  parallel_elements<T>(call, [&](const auto& start, int64_t count) HWY_ATTR {
    const T* x = start(call.inputs[0]);
    const T* up = start(call.inputs[1]);
    const T* incoming = start(call.inputs.back());
    T* x_gradient = start(call.outputs[0]);
    T* up_gradient = start(call.outputs.back());
    for_each_span(count, [&](auto span) HWY_ATTR {
      const Activated at = activate<Kind>(span.get(x));
      const Vec gradient = span.get(incoming);
      span.put(gated ? gradient * at.slope * span.get(up) : gradient * at.slope, x_gradient);
      if (gated) span.put(gradient * at.value, up_gradient);
    });
  });
}

/// With an incoming gradient as its last input, a WeightedActivationGrad.
template <class T, ActivationKind Kind>
void weighted(const KernelCall& call) {
  const Bounds bounds(call.inputs[4]);
  const int64_t width = call.inputs[0].size(1);
  parallel_rows(bounds.rows(), width, [&](int64_t row) HWY_ATTR {
    const auto start = [&](const Tensor& tensor) { return tensor.data<T>() + row * width; };
    const int32_t pick = call.inputs[3].data<int32_t>()[bounds.first_slot() + row];
    const Vec weight = splat(call.inputs[2].data<float>()[pick]);
    const T* gate = start(call.inputs[0]);
    const T* up = start(call.inputs[1]);
    T* out = start(call.outputs[0]);
    if (call.outputs.size() == 1) {
      return for_each_span(width, [&](auto span) HWY_ATTR {
        span.put(weight * activate<Kind>(span.get(gate)).value * span.get(up), out);
      });
    }
    const T* incoming = start(call.inputs[5]);
    T* up_gradient = start(call.outputs[1]);
    T* again = start(call.outputs[2]);
    Vec along = splat(0);
    for_each_span(width, [&](auto span) HWY_ATTR {
      const Activated at = activate<Kind>(span.get(gate));
      const Vec other = span.get(up);
      const Vec gradient = span.get(incoming);
      along = hn::MulAdd(gradient, at.value * other, along);
      span.put(weight * gradient * at.slope * other, out);
      span.put(weight * gradient * at.value, up_gradient);
      span.put(weight * at.value * other, again);
    });
    call.outputs[3].data<float>()[pick] = sum_of(along);
  });
}

/// Calls body.operator()<T, Kind>().
template <class Body>
void with_kind(const KernelCall& call, ActivationKind kind, const Body& body) {
  with_storage(call.inputs[0], [&]<class T>(T) {
    switch (kind) {
      case ActivationKind::kGeluTanh: return body.template operator()<T, ActivationKind::kGeluTanh>();
      case ActivationKind::kGeluErf: return body.template operator()<T, ActivationKind::kGeluErf>();
      case ActivationKind::kRelu: return body.template operator()<T, ActivationKind::kRelu>();
      case ActivationKind::kSilu: return body.template operator()<T, ActivationKind::kSilu>();
      case ActivationKind::kTanh: return body.template operator()<T, ActivationKind::kTanh>();
    }
  });
}

void activation_kernel(const KernelCall& call) {
  with_kind(call, call.op_as<Activation>().kind, [&]<class T, ActivationKind Kind>() { forward<T, Kind>(call); });
}

void activation_grad_kernel(const KernelCall& call) {
  with_kind(call, call.op_as<ActivationGrad>().kind, [&]<class T, ActivationKind Kind>() { backward<T, Kind>(call); });
}

void weighted_activation_kernel(const KernelCall& call) {
  with_kind(
      call,
      call.outputs.size() == 1 ? call.op_as<WeightedActivation>().kind : call.op_as<WeightedActivationGrad>().kind,
      [&]<class T, ActivationKind Kind>() { weighted<T, Kind>(call); });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(activation)
WEFT_DISPATCH(activation_grad)
WEFT_DISPATCH(weighted_activation)

KernelList activation_kernels() {
  return {{Activation::kName, activation},
          {ActivationGrad::kName, activation_grad},
          {WeightedActivation::kName, weighted_activation},
          {WeightedActivationGrad::kName, weighted_activation}};
}

}  // namespace weft::cpu
#endif
