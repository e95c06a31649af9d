#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include "graph/ops/update.hpp"

#include <hwy/foreach_target.h>

#include <cmath>
#include <numeric>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void sum_squares_kernel(const KernelCall& call) {
  constexpr int64_t kRun = 1024;  // short enough that its sum in fp32 loses nothing that matters
  const int64_t elements = call.inputs[0].type.elements();
  const int64_t runs = ceil_div(elements, kRun);
  const int parts = parts_for(runs, kRun);
  auto* partial = workspace_of<double>(call, parts);
  parallel_parts(parts, runs, [&](int64_t begin, int64_t end, int part) HWY_ATTR {
    double sum = 0;
    for (int64_t first = begin * kRun; first < end * kRun; first += kRun) {
      const float* x = call.inputs[0].data<float>() + first;
      Vec squares = splat(0);
      for_each_span(std::min(kRun, elements - first), [&](auto span) HWY_ATTR {
        const Vec value = span.get(x);
        squares = hn::MulAdd(value, value, squares);
      });
      sum += sum_of(squares);
    }
    partial[part] = sum;
  });
  const double* before = call.addends[0].data<double>();
  const double own = std::accumulate(partial, partial + parts, 0.0) / call.op_as<SumSquares>().replicas;
  *call.outputs[0].data<double>() = own + (before != nullptr ? *before : 0);
}

/// A moment that gets no more gradient would decay into the denormals, which many CPUs are very slow at.
HWY_INLINE Vec without_denormals(Vec moment) { return hn::IfThenZeroElse(hn::Abs(moment) < splat(1e-35F), moment); }

void adamw_kernel(const KernelCall& call) {
  const auto& op = call.op_as<AdamW>();
  const StepScalars& step = call.scalars;
  const int64_t elements = call.inputs[0].type.elements();
  const double norm = std::sqrt(*call.inputs[4].data<double>());
  if (!std::isfinite(norm)) return;
  const AdamFactors factors = adam_factors(step, op.decays);
  const Vec clipped = splat(static_cast<float>(step.clip > 0 ? std::min(1.0, step.clip / (norm + 1e-6)) : 1));
  const Vec kept = splat(factors.kept);
  const Vec rate = splat(factors.rate);
  const Vec unbias = splat(factors.unbias);
  const Vec beta1 = splat(factors.beta1);
  const Vec beta2 = splat(factors.beta2);
  const Vec rest1 = splat(factors.rest1);
  const Vec rest2 = splat(factors.rest2);
  const Vec eps = splat(factors.eps);
  parallel_runs(elements, [&](int64_t first, int64_t count) HWY_ATTR {
    float* weights = call.outputs[0].data<float>() + first;
    float* firsts = call.outputs[1].data<float>() + first;
    float* seconds = call.outputs[2].data<float>() + first;
    const float* gradients = call.inputs[3].data<float>() + first;
    BFloat16* rounded = op.rounds ? call.outputs[3].data<BFloat16>() + first : nullptr;
    for_each_span(count, [&](auto span) HWY_ATTR {
      const Vec gradient = span.get(gradients) * clipped;
      const Vec mean = without_denormals(hn::MulAdd(span.get(firsts), beta1, gradient * rest1));
      const Vec square = hn::MulAdd(span.get(seconds), beta2, gradient * gradient * rest2);
      const Vec weight = span.get(weights) * kept - rate * mean / hn::MulAdd(hn::Sqrt(square), unbias, eps);
      span.put(mean, firsts);
      span.put(without_denormals(square), seconds);
      span.put(weight, weights);
      if (rounded != nullptr) span.put(weight, rounded);
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(sum_squares)
WEFT_DISPATCH(adamw)
}  // namespace weft::cpu
#endif
