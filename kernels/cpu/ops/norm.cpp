#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/norm.cpp"
#include "graph/ops/norm.hpp"

#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void forward(const KernelCall& call) {
  const auto& op = call.op_as<Norm>();
  const int64_t width = call.inputs[1].type.elements();
  const float per_element = 1 / static_cast<float>(width);
  const T* weight = call.inputs[1].data<T>();
  const T* bias = op.kind == NormKind::kLayer ? call.inputs[2].data<T>() : nullptr;
  parallel_rows(call.inputs[0].type.elements() / width, width, [&](int64_t row) HWY_ATTR {
    const T* x = call.inputs[0].data<T>() + row * width;
    T* out = call.outputs[0].data<T>() + row * width;
    if (op.adds) {
      const T* residual = call.inputs.back().data<T>() + row * width;
      T* total = call.outputs[2].data<T>() + row * width;
      for_each_span(width, [&](auto span) HWY_ATTR { span.put(span.get(x) + span.get(residual), total); });
      x = total;
    }
    Vec sum = splat(0);
    if (subtracts_mean(op.kind)) for_each_span(width, [&](auto span) HWY_ATTR { sum = sum + span.get(x); });
    const float mean = sum_of(sum) * per_element;
    Vec squares = splat(0);
    for_each_span(width, [&](auto span) HWY_ATTR {
      const Vec centred = span.inside_or(span.get(x) - splat(mean), 0);
      squares = hn::MulAdd(centred, centred, squares);
    });
    const float scale = 1 / std::sqrt(sum_of(squares) * per_element + op.epsilon);
    for_each_span(width, [&](auto span) HWY_ATTR {
      span.put(plus((span.get(x) - splat(mean)) * splat(scale) * (span.get(weight) + splat(weight_offset(op.kind))),
                    span, bias),
               out);
    });
    call.outputs[1].data<float>()[2 * row] = mean;
    call.outputs[1].data<float>()[2 * row + 1] = scale;
  });
}

/// With n the normalised row and g = incoming * weight, x's gradient is scale * (g - mean(g) - n * mean(g * n)).
/// An RMS norm has no mean(g) term.
template <class T>
void backward_row(const KernelCall& call, int64_t row, int64_t width, float* weight_sum, float* bias_sum) {
  const T* x = call.inputs[0].data<T>() + row * width;
  const T* weight = call.inputs[1].data<T>();
  const Vec mean = splat(call.inputs[2].data<float>()[2 * row]);
  const Vec scale = splat(call.inputs[2].data<float>()[2 * row + 1]);
  const T* incoming = call.inputs[3].data<T>() + row * width;
  const NormKind kind = call.op_as<NormGrad>().kind;
  const Vec offset = splat(weight_offset(kind));
  Vec sum = splat(0);
  Vec along = splat(0);
  for_each_span(width, [&](auto span) HWY_ATTR {
    const Vec normed = (span.get(x) - mean) * scale;
    const Vec gradient = span.get(incoming);
    const Vec weighted = gradient * (span.get(weight) + offset);
    sum = sum + weighted;
    along = hn::MulAdd(weighted, normed, along);
    span.put(hn::MulAdd(gradient, normed, span.get(weight_sum)), weight_sum);
    if (bias_sum != nullptr) span.put(gradient + span.get(bias_sum), bias_sum);
  });
  const Vec mean_gradient = splat(subtracts_mean(kind) ? sum_of(sum) / static_cast<float>(width) : 0);
  const Vec mean_along = splat(sum_of(along) / static_cast<float>(width));
  const T* addend = shifted(call.addends[0].data<T>(), row * width);
  T* out = call.outputs[0].data<T>() + row * width;
  for_each_span(width, [&](auto span) HWY_ATTR {
    const Vec normed = (span.get(x) - mean) * scale;
    const Vec inner = span.get(incoming) * (span.get(weight) + offset) - mean_gradient - normed * mean_along;
    span.put(plus(inner * scale, span, addend), out);
  });
}

void norm_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) { forward<T>(call); });
}

void norm_grad_kernel(const KernelCall& call) {
  const bool has_bias = call.op_as<NormGrad>().kind == NormKind::kLayer;
  const int64_t width = call.inputs[1].type.elements();
  const int64_t rows = call.inputs[0].type.elements() / width;
  const int parts = parts_for(rows, width);
  auto* partial = workspace_of<float>(call, width * 2 * parts);
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_parts(parts, rows, [&](int64_t begin, int64_t end, int part) {
      float* sums = partial + width * 2 * part;
      std::fill_n(sums, 2 * width, 0.0F);
      for (int64_t row = begin; row < end; ++row)
        backward_row<T>(call, row, width, sums, has_bias ? sums + width : nullptr);
    });
  });
  sum_parts(partial, parts, 2 * width, call.addends[1], call.outputs[1]);
  if (has_bias) sum_parts(partial + width, parts, 2 * width, call.addends[2], call.outputs[2]);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(norm)
WEFT_DISPATCH(norm_grad)

KernelList norm_kernels() { return {{Norm::kName, norm}, {NormGrad::kName, norm_grad}}; }

}  // namespace weft::cpu
#endif
