#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/adamw.cpp"
#include "optimizer/adamw.hpp"

#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void adamw_kernel(const KernelCall& call) {
  const auto& op = call.op_as<AdamW>();
  const OptimizerOptions& options = op.options;
  const double norm = std::sqrt(*call.inputs[4].data<double>());
  if (!std::isfinite(norm)) return;

  const auto factor = [](double value) HWY_ATTR { return splat(static_cast<float>(value)); };
  const auto age = static_cast<double>(call.scalars.updates());
  const Vec clipped = factor(clip_factor(norm, options.clip));
  const Vec kept = factor(1 - call.scalars.lr * options.weight_decay);
  const Vec rate = factor(call.scalars.lr / (1 - std::pow(options.beta1, age)));
  const Vec unbias = factor(1 / std::sqrt(1 - std::pow(options.beta2, age)));
  const Vec beta1 = factor(options.beta1);
  const Vec beta2 = factor(options.beta2);
  const Vec rest1 = factor(1 - options.beta1);
  const Vec rest2 = factor(1 - options.beta2);
  const Vec eps = factor(options.eps);
  parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) HWY_ATTR {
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
WEFT_DISPATCH(adamw)

KernelList adamw_kernels() { return {{AdamW::kName, adamw}}; }

}  // namespace weft::cpu
#endif
