#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/max_pool.cpp"
#include "graph/ops/max_pool.hpp"

#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"
#include "kernels/sliding.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// Calls body(span of channels, where the place starts, where each of its window's pixels does). Windows overlap, so a
/// thread takes whole images.
template <class Body>
void for_each_place(const KernelCall& call, const Body& body) {
  const SlidingGrid grid(call.op_as<MaxPool>().window, call.inputs[0].type.shape);
  const int64_t places = grid.rows * grid.columns;
  parallel_rows(call.inputs[0].size(0), places * grid.channels, [&](int64_t image) HWY_ATTR {
    std::vector<int64_t> pixels;
    for (int64_t place = image * places; place < (image + 1) * places; ++place) {
      pixels.clear();
      for (int64_t tap = 0; tap < grid.taps(); ++tap) {
        if (const int64_t pixel = grid.pixel_at(place, tap); pixel >= 0) pixels.push_back(pixel * grid.channels);
      }
      for_each_span(grid.channels, [&](auto span) HWY_ATTR { body(span, place * grid.channels, pixels); });
    }
  });
}

void max_pool_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) {
    const T* x = call.inputs[0].data<T>();
    T* out = call.outputs[0].data<T>();
    if (call.inputs.size() == 1) {
      return for_each_place(call, [&](auto span, int64_t place, const std::vector<int64_t>& pixels) HWY_ATTR {
        Vec highest = splat(kMinusInfinity);
        for (const int64_t pixel : pixels) highest = hn::Max(highest, span.get(x + pixel));
        span.put(highest, out + place);
      });
    }
    parallel_runs(call.inputs[0].type.elements(),
                  [&](int64_t first, int64_t count) { std::fill_n(out + first, count, T{}); });
    for_each_place(call, [&](auto span, int64_t place, const std::vector<int64_t>& pixels) HWY_ATTR {
      const Vec highest = span.get(call.inputs[1].data<T>() + place);
      Vec left = span.get(call.inputs[2].data<T>() + place);
      for (const int64_t pixel : pixels) {
        const auto is_highest = span.get(x + pixel) == highest;
        span.put(span.get(out + pixel) + hn::IfThenElseZero(is_highest, left), out + pixel);
        left = hn::IfThenZeroElse(is_highest, left);
      }
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(max_pool)
KernelList max_pool_kernels() { return {{MaxPool::kName, max_pool}}; }
}  // namespace weft::cpu
#endif
