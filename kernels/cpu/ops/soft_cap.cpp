#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/soft_cap.cpp"
#include "graph/ops/soft_cap.hpp"

#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void cap_softly_kernel(const KernelCall& call) {
  const float cap = call.op_as<SoftCap>().cap;
  with_storage(call.inputs[0], [&]<class T>(T) HWY_ATTR {
    parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) HWY_ATTR {
      const T* x = call.inputs[0].data<T>() + first;
      const T* incoming = call.inputs.size() > 1 ? call.inputs[1].data<T>() + first : nullptr;
      T* out = call.outputs[0].data<T>() + first;
      for_each_span(count, [&](auto span) HWY_ATTR {
        span.put(
            incoming == nullptr ? soft_cap(span.get(x), cap) : span.get(incoming) * soft_cap_slope(span.get(x), cap),
            out);
      });
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(cap_softly)

KernelList soft_cap_kernels() { return {{SoftCap::kName, cap_softly}}; }

}  // namespace weft::cpu
#endif
