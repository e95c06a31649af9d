#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/add.cpp"
#include "graph/ops/add.hpp"

#include <hwy/foreach_target.h>

#include "graph/ops/bias.hpp"
#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void add_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) HWY_ATTR {
    const auto add_run = [&](int64_t first, int64_t other_first, int64_t count) HWY_ATTR {
      const T* a = call.inputs[0].data<T>() + first;
      const T* b = call.inputs[1].data<T>() + other_first;
      T* out = call.outputs[0].data<T>() + first;
      for_each_span(count, [&](auto span) HWY_ATTR { span.put(span.get(a) + span.get(b), out); });
    };
    const int64_t elements = call.inputs[0].type.elements();
    const int64_t width = call.inputs[1].type.elements();
    if (width == elements) {
      parallel_runs(elements, [&](int64_t first, int64_t count) HWY_ATTR { add_run(first, first, count); });
    } else {
      parallel_rows(elements / width, width, [&](int64_t row) HWY_ATTR { add_run(row * width, 0, width); });
    }
  });
}

void bias_grad_kernel(const KernelCall& call) {
  const int64_t width = call.outputs[0].type.elements();
  const int64_t rows = call.inputs[0].type.elements() / width;
  const int parts = parts_for(rows, width);
  auto* partial = workspace_of<float>(call, parts * width);
  with_storage(call.inputs[0], [&]<class T>(T) HWY_ATTR {
    parallel_parts(parts, rows, [&](int64_t begin, int64_t end, int part) HWY_ATTR {
      float* sum = partial + part * width;
      std::fill_n(sum, width, 0.0F);
      for (int64_t row = begin; row < end; ++row) {
        const T* x = call.inputs[0].data<T>() + row * call.inputs[0].stride(width);
        for_each_span(width, [&](auto span) HWY_ATTR { span.put(span.get(sum) + span.get(x), sum); });
      }
    });
  });
  sum_parts(partial, parts, width, call.addends[0], call.outputs[0]);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(add)
WEFT_DISPATCH(bias_grad)

KernelList add_kernels() { return {{Add::kName, add}, {AddBias::kName, add}, {BiasGrad::kName, bias_grad}}; }

}  // namespace weft::cpu
#endif
