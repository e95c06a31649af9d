#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/sum_squares.cpp"
#include "graph/ops/sum_squares.hpp"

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

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(sum_squares)

KernelList sum_squares_kernels() { return {{SumSquares::kName, sum_squares}}; }

}  // namespace weft::cpu
#endif
