#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "base/error.hpp"
#include "base/half.hpp"
#include "kernels/support.hpp"
#include "runtime/device.hpp"

namespace weft::cpu {

/// How many parts to cut `count` items of `cost` elements each into: one a thread, unless waking them costs more.
inline int parts_for(int64_t count, int64_t cost) {
  constexpr int64_t kLeastElements = 1 << 14;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(count, count * cost / kLeastElements), 1, omp_get_max_threads()));
}

/// Calls body(begin, end, part) for `parts` equal ranges of 0 to `count`, in parallel. The body must not throw.
template <class Body>
void parallel_parts(int parts, int64_t count, const Body& body) {
  if (parts == 1) return body(int64_t{0}, count, 0);
#pragma omp parallel for schedule(static)
  for (int part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts, part);
}

/// Calls body(row) for each row of `width` elements, in parallel.
template <class Body>
void parallel_rows(int64_t rows, int64_t width, const Body& body) {
  parallel_parts(parts_for(rows, width), rows, [&](int64_t begin, int64_t end, int /*part*/) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

/// Calls body(first, count) for runs that cover `elements`, in parallel.
template <class Body>
void parallel_runs(int64_t elements, const Body& body) {
  constexpr int64_t kRun = 2048;
  parallel_rows(ceil_div(elements, kRun), kRun,
                [&](int64_t run) { body(run * kRun, std::min(kRun, elements - run * kRun)); });
}

/// Calls body(at, count) for runs that cover an elementwise op's operands, in parallel. at(tensor) is the run's start.
template <class T, class Body>
void parallel_elements(const KernelCall& call, const Body& body) {
  constexpr int64_t kRun = 2048;
  const int64_t width = elementwise_width(call);
  const int64_t runs = ceil_div(width, kRun);
  parallel_rows(call.inputs[0].type.elements() / width * runs, std::min(width, kRun), [&](int64_t run) {
    const int64_t column = run % runs * kRun;
    body([&](const Tensor& tensor) { return tensor.data<T>() + run / runs * tensor.stride(width) + column; },
         std::min(kRun, width - column));
  });
}

}  // namespace weft::cpu
