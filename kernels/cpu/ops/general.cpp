// The general ops that users compose layers from. They take any shape, in plain loops.

#include "kernels/general.hpp"

#include <array>

#include "graph/ops/einsum.hpp"
#include "graph/ops/function.hpp"
#include "graph/ops/softmax.hpp"
#include "graph/ops/window.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

/// Where turn `index` of the loops is in each operand.
std::pair<int64_t, int64_t> offsets_of(std::span<const EinsumLoops::Loop> loops, int64_t index) {
  std::pair<int64_t, int64_t> offsets;
  for (auto loop = loops.begin(); index > 0; index /= loop++->count) {
    offsets.first += index % loop->count * loop->a_stride;
    offsets.second += index % loop->count * loop->b_stride;
  }
  return offsets;
}

/// A thread takes a short run of outputs at a time, and keeps their sums in its cache.
template <class In, class Out>
void run_einsum(const KernelCall& call) {
  constexpr int64_t kRun = 128;
  const auto& op = call.op_as<Einsum>();
  const EinsumLoops loops = einsum_loops(call);
  const EinsumLoops::Loop inner = loops.kept[0];
  const int64_t runs = ceil_div(inner.count, kRun);
  In one{};
  narrow(1.0F, one);
  const In* second = call.inputs.size() > 1 ? call.inputs[1].data<In>() : &one;
  parallel_rows(loops.outputs / inner.count * runs, kRun * loops.terms, [&](int64_t run) {
    const int64_t first = run / runs * inner.count + run % runs * kRun;
    const int64_t count = std::min(kRun, inner.count - run % runs * kRun);
    const auto [a_start, b_start] = offsets_of(loops.kept, first);
    std::array<float, kRun> sums{};
    for (int64_t term = 0; term < loops.terms; ++term) {
      const auto [a_offset, b_offset] = offsets_of(loops.summed, term);
      const In* a = call.inputs[0].data<In>() + a_start + a_offset;
      const In* b = second + b_start + b_offset;
      for (int64_t i = 0; i < count; ++i) sums[i] += widen(a[i * inner.a_stride]) * widen(b[i * inner.b_stride]);
    }
    const Out* addend = call.addends[0].data<Out>();
    for (int64_t i = 0; i < count; ++i) {
      narrow(sums[i] * op.scale + op.offset + (addend != nullptr ? widen(addend[first + i]) : 0),
             call.outputs[0].data<Out>()[first + i]);
    }
  });
}

template <class T>
void softmax_row(const T* x, int64_t width, T* out) {
  float peak = -INFINITY;
  for (int64_t i = 0; i < width; ++i) peak = std::max(peak, widen(x[i]));
  double sum = 0;
  for (int64_t i = 0; i < width; ++i) sum += std::exp(widen(x[i]) - peak);
  for (int64_t i = 0; i < width; ++i) narrow(std::exp(widen(x[i]) - peak) / static_cast<float>(sum), out[i]);
}

template <class T>
void softmax_gradient_row(const T* weights, const T* incoming, int64_t width, T* out) {
  double along = 0;
  for (int64_t i = 0; i < width; ++i) along += widen(weights[i]) * widen(incoming[i]);
  for (int64_t i = 0; i < width; ++i)
    narrow(widen(weights[i]) * (widen(incoming[i]) - static_cast<float>(along)), out[i]);
}

}  // namespace

void einsum(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class In>(In) {
    with_storage(call.outputs[0], [&]<class Out>(Out) { run_einsum<In, Out>(call); });
  });
}

void function(const KernelCall& call) {
  const FunctionKind kind = call.op_as<Function>().kind;
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_runs(call.inputs[0].type.elements(), [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        const float x = widen(call.inputs[0].data<T>()[i]);
        narrow(call.inputs.size() > 1 ? function_gradient(kind, x, widen(call.inputs[1].data<T>()[i]))
                                      : function_value(kind, x),
               call.outputs[0].data<T>()[i]);
      }
    });
  });
}

void softmax(const KernelCall& call) {
  const int64_t width = call.inputs[0].size(-1);
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_rows(call.inputs[0].type.elements() / width, width, [&](int64_t row) {
      const T* x = call.inputs[0].data<T>() + row * width;
      T* out = call.outputs[0].data<T>() + row * width;
      if (call.inputs.size() == 1) return softmax_row(x, width, out);
      softmax_gradient_row(x, call.inputs[1].data<T>() + row * width, width, out);
    });
  });
}

void window(const KernelCall& call) {
  const WindowRows rows = window_rows(call);
  with_storage(call.inputs[0], [&]<class T>(T) {
    const T* addend = call.addends[0].data<T>();
    parallel_rows(call.outputs[0].type.elements() / rows.out_width, rows.out_width, [&](int64_t row) {
      for (int64_t i = 0; i < rows.out_width; ++i) {
        const int64_t from = i + rows.first;
        const int64_t at = row * rows.out_width + i;
        const float value =
            from >= 0 && from < rows.in_width ? widen(call.inputs[0].data<T>()[row * rows.in_width + from]) : 0;
        narrow(value + (addend != nullptr ? widen(addend[at]) : 0), call.outputs[0].data<T>()[at]);
      }
    });
  });
}

KernelList general_kernels() {
  return {{Einsum::kName, einsum}, {Function::kName, function}, {Softmax::kName, softmax}, {Window::kName, window}};
}

}  // namespace weft::cpu
