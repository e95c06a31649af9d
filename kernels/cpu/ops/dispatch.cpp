#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/dispatch.cpp"
#include "kernels/dispatch.hpp"

#include <hwy/foreach_target.h>

#include <cstring>
#include <numeric>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void combine_rows_kernel(const KernelCall& call) {
  const Bounds bounds(call.inputs[2]);
  const Tensor& out = call.outputs[0];
  if (bounds.rows() == 0 && call.addends[0].address == out.address) return;
  const int64_t width = out.size(2);
  const int64_t picks = call.inputs[1].size(2);
  with_storage(out, [&]<class T>(T) HWY_ATTR {
    parallel_rows(out.type.elements() / width, picks * width, [&](int64_t token) HWY_ATTR {
      const std::span slots(call.inputs[1].data<int32_t>() + token * picks, picks);
      const T* rows = call.inputs[0].data<T>();
      const T* addend = shifted(call.addends[0].data<T>(), token * width);
      const Bounds own = bounds;
      for_each_span(width, [&](auto span) HWY_ATTR {
        Vec sum = splat(0);
        for (const int32_t slot : slots) {
          if (own.has(slot)) sum = sum + span.get(rows + (slot - own.first_slot()) * width);
        }
        span.put(plus(sum, span, addend), out.data<T>() + token * width);
      });
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

WEFT_DISPATCH(combine_rows)

namespace {

/// A counting sort, in which each bound moves on to the next as its expert's slots fill.
void sort_picks(const KernelCall& call) {
  const int64_t experts = call.op_as<SortPicks>().experts;
  const int64_t first = call.outputs[2].origin[0] * experts;
  const std::span picks(call.inputs[0].data<int32_t>(), call.inputs[0].type.elements());
  const auto is_own = [&](int32_t expert) { return expert >= first && expert < first + experts; };
  auto* next = call.outputs[2].data<int32_t>() + 1;
  std::fill(next - 1, next + experts, 0);
  for (const int32_t expert : picks) {
    if (is_own(expert)) ++next[expert - first];
  }
  std::exclusive_scan(next, next + experts, next, 0);
  for (int32_t pick = 0; pick < std::ssize(picks); ++pick) {
    const int32_t slot = call.outputs[1].data<int32_t>()[pick] =
        is_own(picks[pick]) ? next[picks[pick] - first]++ : kNone;
    if (slot != kNone) call.outputs[0].data<int32_t>()[slot] = pick;
  }
}

template <class Element>
void start_round(const KernelCall& call) {
  const Element write(call);
  for (int64_t at = 0; at < call.outputs[0].type.elements(); ++at) write(at);
}

void spread_rows(const KernelCall& call) {
  const Bounds bounds(call.inputs[2]);
  const int64_t width = call.inputs[0].size(2);
  const int64_t bytes = width * size_of(call.inputs[0].type.dtype);
  const int32_t* order = call.inputs[1].data<int32_t>();
  parallel_rows(bounds.rows(), width, [&](int64_t row) {
    const int64_t token = order[bounds.first_slot() + row] / call.inputs[1].size(2);
    std::memcpy((call.outputs[0].address + row * bytes).raw, (call.inputs[0].address + token * bytes).raw, bytes);
  });
}

}  // namespace

KernelList dispatch_kernels() {
  return {{SortPicks::kName, sort_picks},
          {RoundBounds::kName, start_round<BoundOfRound>},
          {LabelArrivals::kName, start_round<LabelOfArrival>},
          {SpreadRows::kName, spread_rows},
          {CombineRows::kName, combine_rows}};
}

}  // namespace weft::cpu
#endif
