#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/dropout.cpp"
#include "graph/ops/dropout.hpp"

#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void dropout_kernel(const KernelCall& call) {
  const auto& op = call.op_as<Dropout>();
  const Tensor& input = call.inputs[0];
  const DropoutLines lines(input.type.shape, input.origin, op.order);
  const int64_t width = lines.width;
  const int32_t threshold = drop_threshold(op.probability);
  const float scale = keep_scale(op.probability);
  with_storage(input, [&]<class T>(T) HWY_ATTR {
    parallel_rows(lines.count, width, [&](int64_t line) HWY_ATTR {
      const int32_t row = call.inputs[1].data<int32_t>()[line / lines.in_row];
      const uint64_t key = line_key(lines, dropout_key(call.scalars.seed, call.scalars.step, op.site, row), line);
      const T* x = input.data<T>() + line * width;
      const T* addend = shifted(call.addends[0].data<T>(), line * width);
      T* out = call.outputs[0].data<T>() + line * width;
      for_each_span(width, [&](auto span) HWY_ATTR {
        const WordVec column = hn::Iota(Words(), static_cast<uint32_t>(lines.first_column + span.at));
        const Vec factor =
            dropout_factor(splat_word(static_cast<uint32_t>(key)), splat_word(key >> 32), column, threshold, scale);
        span.put(plus(span.get(x) * factor, span, addend), out);
      });
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(dropout)

KernelList dropout_kernels() { return {{Dropout::kName, dropout}}; }

}  // namespace weft::cpu
#endif
