#pragma once

#include <cuda_bf16.h>

#include <cfloat>
#include <cstring>

#include "base/random.hpp"
#include "kernels/cuda/launch.cuh"

// What kernels share: wide loads and stores, and sums across threads. All arithmetic is in fp32, and indices are
// 64-bit.

namespace weft::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffU;

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int64_t warp_index() { return thread_index() / kWarp; }
__device__ inline int64_t warp_count() { return int64_t{gridDim.x} * blockDim.x / kWarp; }
__device__ inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/// N values in registers.
template <int N>
struct Pack {
  float values[N];
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  __device__ void operator+=(const Pack& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += other[i];
  }
};

/// What one instruction moves.
template <class T, int N>
struct alignas(sizeof(T) * N) Access {
  T at[N];
};

template <int N>
__device__ Pack<N> load(const float* from) {
  constexpr int kRun = N < 4 ? N : 4;
  Pack<N> pack;
#pragma unroll
  for (int first = 0; first < N; first += kRun) {
    const Access<float, kRun> run = *reinterpret_cast<const Access<float, kRun>*>(from + first);
#pragma unroll
    for (int i = 0; i < kRun; ++i) pack[first + i] = run.at[i];
  }
  return pack;
}

template <int N>
__device__ void store(const Pack<N>& pack, float* to) {
  constexpr int kRun = N < 4 ? N : 4;
#pragma unroll
  for (int first = 0; first < N; first += kRun) {
    Access<float, kRun> run;
#pragma unroll
    for (int i = 0; i < kRun; ++i) run.at[i] = pack[first + i];
    *reinterpret_cast<Access<float, kRun>*>(to + first) = run;
  }
}

template <int N>
__device__ Pack<N> load(const BFloat16* from) {
  Pack<N> pack;
  if constexpr (N == 1) {
    pack[0] = __uint_as_float(uint32_t{from->bits} << 16);
  } else {
    const Access<uint32_t, N / 2> pairs = *reinterpret_cast<const Access<uint32_t, N / 2>*>(from);
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      pack[i] = __uint_as_float(pairs.at[i / 2] << 16);
      pack[i + 1] = __uint_as_float(pairs.at[i / 2] & 0xffff0000U);
    }
  }
  return pack;
}

__device__ inline uint32_t rounded_pair(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  uint32_t bits = 0;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

template <int N>
__device__ void store(const Pack<N>& pack, BFloat16* to) {
  if constexpr (N == 1) {
    to->bits = static_cast<uint16_t>(rounded_pair(pack[0], 0));
  } else {
    Access<uint32_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N; i += 2) pairs.at[i / 2] = rounded_pair(pack[i], pack[i + 1]);
    *reinterpret_cast<Access<uint32_t, N / 2>*>(to) = pairs;
  }
}

/// Zeros where the array is absent.
template <int N, class T>
__device__ Pack<N> load_if_present(const T* array, int64_t at) {
  return array != nullptr ? load<N>(array + at) : Pack<N>{};
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Highest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines the values of each run of `lanes` lanes, and gives all of them the same bits.
template <class T, class Combine>
__device__ T across_lanes(T value, Combine combine, int lanes = kWarp) {
#pragma unroll
  for (int step = lanes / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

/// The same along a block's x, which is whole warps. A block that is wider than one warp has only one row.
template <class T, class Combine>
__device__ T across_row(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = across_lanes(value, combine);
  if (blockDim.x == kWarp) return value;
  __syncthreads();  // the last call's values have been read
  if (lane_index() == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

/// One dropout site in one step.
struct Mask {
  const DeviceScalars* scalars;
  uint64_t site;
  int32_t threshold;
  float scale;

  Mask(const DeviceScalars* step, uint64_t site_key, float probability)
      : scalars(step), site(site_key), threshold(drop_threshold(probability)), scale(keep_scale(probability)) {}

  [[nodiscard]] __device__ uint64_t row_key(int32_t row) const {
    return dropout_key(scalars->seed, scalars->step, site, row);
  }
  [[nodiscard]] __device__ float factor(uint64_t key, int64_t counter) const {
    if (threshold == 0) return 1;
    return static_cast<int32_t>(draw32(key, static_cast<uint32_t>(counter)) >> 8) < threshold ? 0 : scale;
  }
};

}  // namespace weft::cuda
