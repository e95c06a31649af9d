#include "kernels/cuda/activate.cuh"
#include "kernels/fp8.hpp"

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

namespace weft::cuda {
namespace {

constexpr int kSide = kFp8Run;
/// A row of a tile in shared memory is an odd number of words, so that a column's elements lie in different banks.
constexpr int kTileStride = kSide + 2;
static_assert(kThreads == 2 * kSide && kSide == 4 * kWarp);

/// Hopper rounds a pair in one instruction, and just as to_fp8 does.
__device__ uint32_t rounded_four(const Pack<4>& values, float inverse) {
#if __CUDA_ARCH__ >= 900
  const auto pair = [&](int first) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({values[first] * inverse, values[first + 1] * inverse}, __NV_SATFINITE, __NV_E4M3);
  };
  return pair(0) | (pair(2) << 16);
#else
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= uint32_t{to_fp8(values[i] * inverse)} << (8 * i);
  return word;
#endif
}

struct Larger {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

// Where a kernel's matrix comes from: N elements of a row at a time.

template <int N>
struct Stored {
  Matrix<BFloat16> x;

  __device__ Pack<N> operator()(int64_t row, int64_t column) const { return load<N>(x[row] + column); }
};

/// With `incoming` it gives the gradients: that of x and, in the columns after it, that of `up`.
template <int N, ActivationKind Kind>
struct Activating {
  Matrix<BFloat16> x, up, incoming;
  int64_t width;

  __device__ Pack<N> operator()(int64_t row, int64_t column) const {
    const bool is_of_up = column >= width;
    if (is_of_up) column -= width;
    const bool has_up = up.data != nullptr && !is_of_up;
    Pack<N> values = load<N>(x[row] + column);
    const Pack<N> ups = load_if_present<N>(has_up ? up.data : nullptr, row * up.stride + column);
    const Pack<N> gradients = load_if_present<N>(incoming.data, row * incoming.stride + column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Activated activated = activate<Kind>(values[i]);
      const float own =
          incoming.data == nullptr ? activated.value : gradients[i] * (is_of_up ? activated.value : activated.slope);
      values[i] = own * (has_up ? ups[i] : 1);
    }
    return values;
  }
};

template <int N>
struct Unpacking {
  const uint8_t* chunk;
  PackedMatrix place;

  __device__ Pack<N> operator()(int64_t row, int64_t column) const {
    Pack<N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = unpacked(chunk, place.first + row * place.stride + column + i);
    return values;
  }
};

struct Rounding {
  int64_t rows, columns;
  unsigned tiles_across;
  Fp8Scales scales;
  Fp8Matrix straight, transposed;
};

/// A warp writes one of the tile's lines at a time.
template <int Between, int Along>
__device__ void write_runs(const uint16_t* tile, const float* inverses, const Fp8Matrix& out, int64_t first_row,
                           int64_t run) {
  for (int line = static_cast<int>(threadIdx.x / kWarp); line < kSide && first_row + line < out.rows;
       line += kThreads / kWarp) {
    Pack<4> values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] = __uint_as_float(uint32_t{tile[line * Between + (4 * lane_index() + i) * Along]} << 16);
    reinterpret_cast<uint32_t*>(out.run_at(first_row + line, run))[lane_index()] = rounded_four(values, inverses[line]);
  }
}

/// A block reads a tile once, and writes it both ways. Half of its threads find the rows' scales, and half the
/// columns'.
template <int N, class Source>
__global__ void quantize_kernel(Source source, Rounding op) {
  __shared__ uint16_t tile[kSide * kTileStride];
  __shared__ float inverses[kThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t down = blockIdx.x / op.tiles_across, across = blockIdx.x % op.tiles_across;
#pragma unroll 8
  for (int at = thread * N; at < kSide * kSide; at += kThreads * N) {
    const int64_t row = down * kSide + at / kSide, column = across * kSide + at % kSide;
    const Pack<N> values = row < op.rows && column < op.columns ? source(row, column) : Pack<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i)
      tile[at / kSide * kTileStride + at % kSide + i] = static_cast<uint16_t>(rounded_pair(values[i], 0));
  }
  __syncthreads();

  const bool turns = thread >= kSide;
  const int line = thread % kSide;
  const int between = turns ? 1 : kTileStride, along = turns ? kTileStride : 1;
  uint32_t largest = 0;
  for (int i = 0; i < kSide; ++i) largest = Larger{}(largest, tile[line * between + i * along] & 0x7fffU);
  if (op.scales == Fp8Scales::kBlocks) largest = across_row(largest, Larger{});
  if (turns && op.transposed.values != nullptr)
    op.transposed.set_scale(across * kSide + line, down, fp8_exponent(largest));
  if (!turns && op.straight.values != nullptr)
    op.straight.set_scale(down * kSide + line, across, fp8_exponent(largest));
  inverses[thread] = fp8_inverse_scale(fp8_exponent(largest));
  __syncthreads();

  write_runs<kTileStride, 1>(tile, inverses, op.straight, down * kSide, across);
  write_runs<1, kTileStride>(tile, inverses + kSide, op.transposed, across * kSide, down);
}

void quantize(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<Quantize>();
  const Shape shape = op.matrix(call.inputs[0].type.shape, call.inputs.size());
  const int64_t width = op.packed ? shape[1] : call.inputs[0].size(1);
  const std::array<Fp8Matrix, 2> outputs = rounded_outputs(call, queue.capability);
  const Rounding rounding{shape[0],  shape[1],   static_cast<unsigned>(ceil_div(shape[1], kSide)),
                          op.scales, outputs[0], outputs[1]};
  with_packs_of<BFloat16>(call, width, [&]<class T, int N>(PackOf<T, N>) {
    const auto from = [&]<class Source>(const Source& source) {
      launch(queue, quantize_kernel<N, Source>, ceil_div(shape[0], kSide) * rounding.tiles_across, dim3(kThreads),
             source, rounding);
    };
    if (op.packed) return from(Unpacking<N>{call.inputs[0].data<uint8_t>(), *op.packed});
    const Matrix<BFloat16> x(call.inputs[0], width);
    if (!op.activation) return from(Stored<N>{x});
    const bool is_gated = call.inputs.size() > (op.is_gradient ? 2U : 1U);
    const Matrix<BFloat16> up = is_gated ? Matrix<BFloat16>(call.inputs[1], width) : Matrix<BFloat16>();
    const Matrix<BFloat16> incoming = op.is_gradient ? Matrix<BFloat16>(call.inputs.back(), width) : Matrix<BFloat16>();
    switch (*op.activation) {
      case ActivationKind::kGeluTanh: return from(Activating<N, ActivationKind::kGeluTanh>{x, up, incoming, width});
      case ActivationKind::kGeluErf: return from(Activating<N, ActivationKind::kGeluErf>{x, up, incoming, width});
      case ActivationKind::kRelu: return from(Activating<N, ActivationKind::kRelu>{x, up, incoming, width});
      case ActivationKind::kSilu: return from(Activating<N, ActivationKind::kSilu>{x, up, incoming, width});
      case ActivationKind::kTanh: return from(Activating<N, ActivationKind::kTanh>{x, up, incoming, width});
    }
  });
}

/// A warp takes a run.
__global__ void pack_fp8_kernel(const BFloat16* weights, int64_t runs, uint32_t* packed) {
  for (int64_t run = warp_index(); run < runs; run += warp_count()) {
    const Pack<4> values = load<4>(weights + run * kSide + int64_t{4} * lane_index());
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) largest = Larger{}(largest, (same_bits<uint32_t>(values[i]) >> 16) & 0x7fffU);
    const uint32_t exponent = fp8_exponent(across_lanes(largest, Larger{}));
    uint32_t* out = packed + run * (kPackedRunBytes / 4);
    out[lane_index()] = rounded_four(values, fp8_inverse_scale(exponent));
    if (lane_index() == 0) out[kWarp] = exponent << 23;
  }
}

void pack_fp8(const Queue& queue, const KernelCall& call) {
  const int64_t runs = call.inputs[0].type.elements() / kSide;
  launch_warps(queue, pack_fp8_kernel, runs, call.inputs[0].data<BFloat16>(), runs, call.outputs[0].data<uint32_t>());
}

}  // namespace

KernelList fp8_kernels() { return {{Quantize::kName, quantize}, {PackFp8::kName, pack_fp8}}; }

}  // namespace weft::cuda
