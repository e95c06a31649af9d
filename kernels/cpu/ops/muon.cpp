#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/muon.cpp"
#include "optimizer/muon.hpp"

#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void muon_momentum_kernel(const KernelCall& call) {
  const auto& op = call.op_as<MuonMomentum>();
  const double norm = std::sqrt(*call.inputs[2].data<double>());
  if (!std::isfinite(norm)) return;
  const Vec share = splat(static_cast<float>(clip_factor<double>(norm, op.clip)) * (1 - op.momentum));
  const Vec momentum = splat(op.momentum);
  parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) HWY_ATTR {
    float* means = call.outputs[0].data<float>() + first;
    float* gradients = call.outputs[1].data<float>() + first;
    for_each_span(count, [&](auto span) HWY_ATTR {
      const Vec term = span.get(gradients) * share;
      const Vec mean = without_denormals(hn::MulAdd(span.get(means), momentum, term));
      span.put(mean, means);
      span.put(hn::MulAdd(mean, momentum, term), gradients);
    });
  });
}

void muon_normalize_kernel(const KernelCall& call) {
  const Vec scale =
      splat(static_cast<float>(1 / std::max(std::sqrt(*call.inputs[1].data<double>()), MuonNormalize::kLeastNorm)));
  with_storage(call.outputs[0], [&]<class T>(T) HWY_ATTR {
    parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) HWY_ATTR {
      for_each_span(count, [&](auto span) HWY_ATTR {
        span.put(span.get(call.inputs[0].data<float>() + first) * scale, call.outputs[0].data<T>() + first);
      });
    });
  });
}

void muon_polynomial_kernel(const KernelCall& call) {
  const auto& op = call.op_as<MuonPolynomial>();
  const int64_t side = call.inputs[0].size(0);
  with_storage(call.outputs[0], [&]<class T>(T) HWY_ATTR {
    parallel_rows(side, side, [&](int64_t row) HWY_ATTR {
      const T* gram = call.inputs[0].data<T>() + row * side;
      const T* square = call.inputs[1].data<T>() + row * side;
      T* out = call.outputs[0].data<T>() + row * side;
      const float diagonal = op.a + op.b * widen(gram[row]) + op.c * widen(square[row]);
      for_each_span(side, [&](auto span) HWY_ATTR {
        span.put(hn::MulAdd(span.get(gram), splat(op.b), span.get(square) * splat(op.c)), out);
      });
      narrow(diagonal, out[row]);
    });
  });
}

void muon_step_kernel(const KernelCall& call) {
  const auto& op = call.op_as<MuonStep>();
  if (!std::isfinite(*call.inputs[2].data<double>())) return;
  const Vec kept = splat(static_cast<float>(1 - call.scalars.lr * op.weight_decay));
  const Vec rate = splat(static_cast<float>(call.scalars.lr));
  parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) HWY_ATTR {
    float* weights = call.outputs[0].data<float>() + first;
    const float* directions = call.inputs[1].data<float>() + first;
    BFloat16* rounded = op.rounds ? call.outputs[1].data<BFloat16>() + first : nullptr;
    for_each_span(count, [&](auto span) HWY_ATTR {
      const Vec weight = span.get(weights) * kept - rate * span.get(directions);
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
WEFT_DISPATCH(muon_momentum)
WEFT_DISPATCH(muon_normalize)
WEFT_DISPATCH(muon_polynomial)
WEFT_DISPATCH(muon_step)

KernelList muon_kernels() {
  return {{MuonMomentum::kName, muon_momentum},
          {MuonNormalize::kName, muon_normalize},
          {MuonPolynomial::kName, muon_polynomial},
          {MuonStep::kName, muon_step}};
}

}  // namespace weft::cpu
#endif
