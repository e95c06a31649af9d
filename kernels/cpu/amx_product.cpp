#include "kernels/cpu/amx_product.hpp"

#include "base/error.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

#define WEFT_AMX __attribute__((target("avx512f,amx-tile,amx-bf16")))
#define WEFT_AMX_INLINE WEFT_AMX __attribute__((always_inline)) inline

namespace weft::cpu {
namespace {

constexpr int64_t kLanes = 16;  ///< of a vector, and the rows of a tile
constexpr int64_t kSide = 32;   ///< of the sums that four tiles hold, and the depth of one step
/// A panel of lhs this deep stays in the first cache, and a block of rhs this wide in the second.
constexpr int64_t kDepth = 128, kColumns = 768;

using Vector = uint32_t __attribute__((vector_size(64)));
struct alignas(64) Lines : std::array<Vector, kLanes> {};
/// Of 32 rows or columns, and 32 steps of depth: for each part, two tiles. A word has the depths j and j + 16.
using Step = std::array<std::array<Lines, 2>, 3>;

/// GCC's intrinsics for tiles do not tell it of the memory that they touch.
inline void fence() { std::atomic_signal_fence(std::memory_order_seq_cst); }

/// A row-major matrix, or a part of one.
struct View {
  const float* data;
  int64_t rows, columns, stride;

  [[nodiscard]] View part(int64_t row, int64_t most_rows, int64_t column, int64_t most_columns) const {
    if (row >= rows || column >= columns) return {data, 0, 0, stride};
    return {data + row * stride + column, std::min(most_rows, rows - row), std::min(most_columns, columns - column),
            stride};
  }
};

struct Operand {
  View stored;
  bool has_depth_along_rows;

  [[nodiscard]] View part(int64_t first, int64_t count, int64_t depth, int64_t depths) const {
    return has_depth_along_rows ? stored.part(first, count, depth, depths) : stored.part(depth, depths, first, count);
  }
};

/// Asks for a view's cache lines a few at a time, since its rows lie too far apart for the CPU to foresee them.
class Prefetcher {
 public:
  Prefetcher(const View& view, int64_t turns)
      : left_(view), each_turn_(ceil_div(view.rows * ceil_div(view.columns, kLanes), turns)) {}

  WEFT_AMX_INLINE void take_turn() {
    for (int64_t line = 0; line < each_turn_ && row_ < left_.rows; ++line) {
      __builtin_prefetch(left_.data + row_ * left_.stride + column_, 0, 2);
      column_ += kLanes;
      if (column_ < left_.columns) continue;
      column_ = 0;
      ++row_;
    }
  }

 private:
  View left_;
  int64_t each_turn_, row_ = 0, column_ = 0;
};

/// Each round swaps the off-diagonal squares of that side.
template <int Side>
WEFT_AMX_INLINE void transpose(Lines& lines) {
  constexpr Vector kLane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Vector lower = (kLane & Side) != 0 ? kLane + uint32_t{kLanes - Side} : kLane;
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    if ((row & Side) != 0) continue;
    const auto first = __m512i(lines[row]);
    const auto second = __m512i(lines[row + Side]);
    lines[row] = Vector(_mm512_permutex2var_epi32(first, __m512i(lower), second));
    lines[row + Side] = Vector(_mm512_permutex2var_epi32(first, __m512i(lower + Side), second));
  }
  if constexpr (Side > 1) transpose<Side / 2>(lines);
}

/// With zeros beyond the view.
WEFT_AMX_INLINE Lines load_square(const View& view, bool transposes) {
  const auto inside = static_cast<__mmask16>((1U << view.columns) - 1);
  Lines lines;
#pragma GCC unroll 16
  for (int64_t row = 0; row < kLanes; ++row)
    lines[row] = row < view.rows ? Vector(_mm512_maskz_loadu_ps(inside, view.data + row * view.stride)) : Vector{};
  if (transposes) transpose<kLanes / 2>(lines);
  return lines;
}

/// A tile of lhs has the depth along its rows, and one of rhs across them.
WEFT_AMX void pack_step(const Operand& operand, bool is_lhs, int64_t first, int64_t depth, Step& step) {
  const bool transposes = operand.has_depth_along_rows != is_lhs;
  for (int64_t tile = 0; tile < 2; ++tile) {
    const Lines low = load_square(operand.part(first + tile * kLanes, kLanes, depth, kLanes), transposes);
    const Lines high = load_square(operand.part(first + tile * kLanes, kLanes, depth + kLanes, kLanes), transposes);
#pragma GCC unroll 16
    for (int64_t row = 0; row < kLanes; ++row) {
      std::array<Vector, 2> left{low[row], high[row]};
#pragma GCC unroll 3
      for (std::array<Lines, 2>& part : step) {
        const std::array<Vector, 2> rounded{(left[0] + 0x8000) & 0xffff0000, (left[1] + 0x8000) & 0xffff0000};
        part[tile][row] = rounded[0] >> 16 | rounded[1];
        left = {Vector(__m512(left[0]) - __m512(rounded[0])), Vector(__m512(left[1]) - __m512(rounded[1]))};
      }
    }
  }
}

// Tiles 0 to 3 hold the sums, 4 and 5 a part of lhs, and 6 and 7 one of rhs.

WEFT_AMX_INLINE void add_with_lhs(const std::array<Lines, 2>& part) {
  _tile_loadd(4, part[0].data(), sizeof(Vector));
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, part[1].data(), sizeof(Vector));
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

WEFT_AMX_INLINE void add_with_rhs(const std::array<Lines, 2>& part) {
  _tile_loadd(6, part[0].data(), sizeof(Vector));
  _tile_dpbf16ps(0, 4, 6);
  _tile_dpbf16ps(2, 5, 6);
  _tile_loadd(7, part[1].data(), sizeof(Vector));
  _tile_dpbf16ps(1, 4, 7);
  _tile_dpbf16ps(3, 5, 7);
}

/// Each product after the first changes the part of only one operand.
WEFT_AMX void multiply_square(std::span<const Step> lhs, const Step* rhs, bool accumulate, float* out, int64_t stride,
                              Prefetcher& next_panel, Prefetcher next_square) {
  const int64_t bytes = stride * int64_t{sizeof(float)};
  fence();
  if (accumulate) {
    _tile_loadd(0, out, bytes);
    _tile_loadd(1, out + kLanes, bytes);
    _tile_loadd(2, out + kLanes * stride, bytes);
    _tile_loadd(3, out + kLanes * stride + kLanes, bytes);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  for (const Step& left : lhs) {
    const Step& right = *rhs++;
    _tile_loadd(6, right[0][0].data(), sizeof(Vector));
    _tile_loadd(7, right[0][1].data(), sizeof(Vector));
    add_with_lhs(left[2]);
    next_panel.take_turn();
    add_with_lhs(left[1]);
    add_with_lhs(left[0]);
    next_square.take_turn();
    add_with_rhs(right[2]);
    add_with_rhs(right[1]);
    add_with_lhs(left[1]);
  }
  _tile_stored(0, out, bytes);
  _tile_stored(1, out + kLanes, bytes);
  _tile_stored(2, out + kLanes * stride, bytes);
  _tile_stored(3, out + kLanes * stride + kLanes, bytes);
  fence();
}

void copy_rows(const View& from, float* to, int64_t stride) {
  for (int64_t row = 0; row < from.rows; ++row)
    std::copy_n(from.data + row * from.stride, from.columns, to + row * stride);
}

struct Packed {
  std::array<Step, kDepth / kSide> lhs;
  std::array<Step, kDepth / kSide * kColumns / kSide> rhs;
  std::array<float, kSide * kSide> edge;  ///< the sums of a square that lies partly outside
};

/// One thread's part of the output, of at most kColumns.
WEFT_AMX void multiply_cell(const Operand& lhs, const Operand& rhs, int64_t depth, bool accumulate, float* out,
                            const View& cell, Packed& packed) {
  struct alignas(64) {
    uint8_t palette = 1;
    std::array<uint8_t, 15> unused{};
    std::array<uint16_t, 16> bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  } static const kTileShapes;
  _tile_loadconfig(&kTileShapes);
  const int64_t squares = ceil_div(cell.columns, kSide);
  for (int64_t done = 0; done < depth; done += kDepth) {
    const int64_t steps = ceil_div(std::min(kDepth, depth - done), kSide);
    for (int64_t square = 0; square < squares; ++square) {
      for (int64_t step = 0; step < steps; ++step)
        pack_step(rhs, false, square * kSide, done + step * kSide, packed.rhs[square * steps + step]);
    }
    Prefetcher next_block(rhs.part(0, cell.columns, done + kDepth, kDepth), ceil_div(cell.rows, kSide) * squares);
    for (int64_t row = 0; row < cell.rows; row += kSide) {
      for (int64_t step = 0; step < steps; ++step) pack_step(lhs, true, row, done + step * kSide, packed.lhs[step]);
      const bool is_last = row + kSide >= cell.rows;
      Prefetcher next_panel(lhs.part(is_last ? 0 : row + kSide, kSide, is_last ? done + kDepth : done, kDepth),
                            squares * steps);
      for (int64_t square = 0; square < squares; ++square) {
        const View own = cell.part(row, kSide, square * kSide, kSide);
        const View next = square + 1 < squares ? cell.part(row, kSide, (square + 1) * kSide, kSide)
                                               : cell.part(row + kSide, kSide, 0, kSide);
        float* sums = out + (own.data - cell.data);
        const bool adds = accumulate || done > 0;
        const bool is_whole = own.rows == kSide && own.columns == kSide;
        if (!is_whole && adds) copy_rows(own, packed.edge.data(), kSide);
        multiply_square(std::span(packed.lhs).first(steps), &packed.rhs[square * steps], adds,
                        is_whole ? sums : packed.edge.data(), is_whole ? cell.stride : kSide, next_panel,
                        {next, steps});
        if (!is_whole) copy_rows({packed.edge.data(), own.rows, own.columns, kSide}, sums, cell.stride);
        next_block.take_turn();
      }
    }
  }
  _tile_release();
}

/// Cells are halved until each thread has a few, so that one which is held up leaves its share to the others.
std::array<int64_t, 2> cell_shape(const MatrixForm& form) {
  const int64_t threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  constexpr int64_t kRoomySide = 384;
  int64_t down = 1;
  int64_t across = ceil_div(form.n, kColumns);
  const auto has_room = [&] { return std::max(form.m / down, form.n / across) >= 2 * kRoomySide; };
  while (down * across < threads || (threads > 1 && down * across < 8 * threads && has_room()))
    (form.m / down >= form.n / across ? down : across) *= 2;
  return {round_up(ceil_div(form.m, down), kSide), round_up(ceil_div(form.n, across), kSide)};
}

bool has_amx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  const auto needed = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_amx);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

bool prefers_amx_product(const MatrixForm& form) {
  constexpr int64_t kLeastReuse = 64;  // the multiply-adds for each element that is cut
  static const bool kHasAmx = has_amx();
  const auto [rows, columns] = cell_shape(form);
  return kHasAmx && form.k >= 2 * kSide && std::min(form.m, form.n) >= 2 * kSide &&
         rows * columns >= kLeastReuse * (rows + columns);
}

void amx_product(const MatrixForm& form, const MatrixStrides& strides, const float* lhs, const float* rhs,
                 bool accumulate, float* out) {
  const auto operand = [&](const float* data, int64_t count, int64_t stride, bool has_depth_along_rows) {
    return Operand{has_depth_along_rows ? View{data, count, form.k, stride} : View{data, form.k, count, stride},
                   has_depth_along_rows};
  };
  const Operand left = operand(lhs, form.m, strides.lhs, !form.lhs_transposed);
  const Operand right = operand(rhs, form.n, strides.rhs, form.rhs_transposed);
  const View all{out, form.m, form.n, strides.out};
  const std::array<int64_t, 2> shape = cell_shape(form);
  const int64_t across = ceil_div(form.n, shape[1]);
#pragma omp parallel for schedule(dynamic)
  for (int64_t index = 0; index < ceil_div(form.m, shape[0]) * across; ++index) {
    const int64_t row = index / across * shape[0];
    const int64_t column = index % across * shape[1];
    multiply_cell({left.part(row, shape[0], 0, form.k), left.has_depth_along_rows},
                  {right.part(column, shape[1], 0, form.k), right.has_depth_along_rows}, form.k, accumulate,
                  out + row * strides.out + column, all.part(row, shape[0], column, shape[1]),
                  *std::make_unique_for_overwrite<Packed>());
  }
}

}  // namespace weft::cpu
#else
namespace weft::cpu {

bool prefers_amx_product(const MatrixForm& /*form*/) { return false; }

void amx_product(const MatrixForm& /*form*/, const MatrixStrides& /*strides*/, const float* /*lhs*/,
                 const float* /*rhs*/, bool /*accumulate*/, float* /*out*/) {
  fail("only x86 CPUs have AMX");
}

}  // namespace weft::cpu
#endif
