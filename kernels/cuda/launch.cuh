#pragma once

#include <algorithm>
#include <climits>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/status.hpp"
#include "kernels/support.hpp"

// The host's side of a launch.

namespace weft::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;

/// A function and not <<<...>>>, so that a host compiler can read the kernels too.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks, dim3 threads,
            const Arguments&... arguments) {
  if (blocks > INT_MAX) fail("a kernel needs {} blocks of threads, which is more than CUDA has", blocks);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = threads;
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Launches at least `count` threads.
template <class... Parameters, class... Arguments>
void launch_for(const Queue& queue, void (*kernel)(Parameters...), int64_t count, const Arguments&... arguments) {
  launch(queue, kernel, ceil_div(count, kThreads), dim3(kThreads), arguments...);
}

/// For a kernel whose warps take rows in turn. It launches few enough that a round with no rows ends at once.
template <class... Parameters, class... Arguments>
void launch_warps(const Queue& queue, void (*kernel)(Parameters...), int64_t most_rows, const Arguments&... arguments) {
  constexpr int64_t kMostWarps = 1 << 14;
  launch_for(queue, kernel, std::min(most_rows, kMostWarps) * kWarp, arguments...);
}

/// Whole warps for a row of `packs`, up to `most` threads.
inline unsigned threads_for(int64_t packs, int64_t most) {
  return static_cast<unsigned>(std::min(round_up(packs, kWarp), most));
}

inline bool is_aligned(const KernelCall& call, uintptr_t bytes) {
  const auto holds = [&](const Tensor& tensor) {
    const bool is_packed = tensor.type.dtype == DType::kF32 || tensor.type.dtype == DType::kBF16;
    const auto stride = static_cast<uintptr_t>(tensor.pitch.stride * size_of(tensor.type.dtype));
    return !is_packed || (reinterpret_cast<uintptr_t>(tensor.address.raw) | stride) % bytes == 0;
  };
  return std::all_of(call.inputs.begin(), call.inputs.end(), holds) &&
         std::all_of(call.outputs.begin(), call.outputs.end(), holds) &&
         std::all_of(call.addends.begin(), call.addends.end(), holds);
}

/// A tensor as rows, which may be some columns of longer ones. An absent one has no data.
template <class T>
struct Matrix {
  Matrix() = default;
  Matrix(const Tensor& tensor, int64_t width) : data(tensor.data<T>()), stride(tensor.stride(width)) {}

  __device__ T* operator[](int64_t row) const { return data + row * stride; }

  T* data = nullptr;
  int64_t stride = 0;
};

/// A thread's unit of work: N elements of type T.
template <class T, int N>
struct PackOf {};

template <class T, class Body>
void with_packs_of(const KernelCall& call, int64_t width, const Body& body) {
  constexpr int kWide = 16 / sizeof(T);
  if (width % kWide == 0 && is_aligned(call, 16)) return body(PackOf<T, kWide>{});
  body(PackOf<T, 1>{});
}

/// Calls body(PackOf<T, N>{}), where T stores `dtype`. A pack is 16 bytes if every row of `width` elements starts on
/// such a boundary, and one element otherwise.
template <class Body>
void with_packs(const KernelCall& call, DType dtype, int64_t width, const Body& body) {
  if (dtype == DType::kBF16) return with_packs_of<BFloat16>(call, width, body);
  with_packs_of<float>(call, width, body);
}

}  // namespace weft::cuda
