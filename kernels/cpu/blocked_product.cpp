// Each thread takes one cell of a grid over the output. It packs a block of rhs, which stays in its L2 cache, and
// passes strips of lhs over it, each of which stays in L1. A tile of sums stays in registers for a block's whole depth.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blocked_product.cpp"
#include "kernels/cpu/blocked_product.hpp"

#include <hwy/foreach_target.h>

#include <cstring>

#include "kernels/cpu/simd-inl.hpp"
#include "kernels/products.hpp"
#include "target/product_blocks.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileRows = ProductBlocks::kStripRows;
constexpr int64_t kTileColumns = 2 * kLanes;

struct Range {
  int64_t first, count;
};

/// Calls body(run) for the fewest runs of at most `most` that cover `whole`, about equal and in multiples of `unit`.
template <class Body>
void for_each_run(Range whole, int64_t most, int64_t unit, const Body& body) {
  const int64_t size = round_up(ceil_div(whole.count, ceil_div(whole.count, most)), unit);
  for (int64_t at = 0; at < whole.count; at += size) body(Range{whole.first + at, std::min(size, whole.count - at)});
}

/// From [depth][count] to panels of [depth][Width], the last of them filled with zeros.
template <int64_t Width>
void pack_panels(const float* from, int64_t stride, int64_t depth, int64_t count, float* out) {
  constexpr int64_t kBand = 4;  // rows; with the next band's, they fill one set of an 8-way cache
  const int64_t whole = count / Width * Width;
  for (int64_t band = 0; band < depth; band += kBand) {
    const int64_t end = std::min(depth, band + kBand);
    for (int64_t at = 0; at < whole; at += Width) {
      for (int64_t d = band; d < end; ++d) {
        if (d + kBand < depth) __builtin_prefetch(from + (d + kBand) * stride + at);
        std::memcpy(out + at * depth + d * Width, from + d * stride + at, Width * sizeof(float));
      }
    }
    for (int64_t d = band; d < end && whole < count; ++d) {
      float* rest = std::copy_n(from + d * stride + whole, count - whole, out + whole * depth + d * Width);
      std::fill_n(rest, whole + Width - count, 0.0F);
    }
  }
}

/// One panel of lhs, times all the panels of a block of rhs.
struct Strip {
  const float *lhs, *rhs;
  int64_t depth, columns;
  bool accumulate;
  float* out;
  int64_t out_stride;
};

template <int64_t Rows>
void multiply_strip(const Strip& strip) {
  const float* rhs = strip.rhs;
  for (int64_t column = 0; column < strip.columns; column += kTileColumns) {
    std::array<std::array<Vec, 2>, Rows> sums;
#pragma GCC unroll 6
    for (int64_t row = 0; row < Rows; ++row) {
      sums[row] = {splat(0), splat(0)};
      __builtin_prefetch(strip.out + row * strip.out_stride + column);
    }
    const float* lhs = strip.lhs;
#pragma GCC unroll 4
    for (int64_t d = 0; d < strip.depth; ++d, lhs += kTileRows, rhs += kTileColumns) {
      const Vec left = load(rhs);
      const Vec right = load(rhs + kLanes);
#pragma GCC unroll 6
      for (int64_t row = 0; row < Rows; ++row) {
        sums[row][0] = hn::MulAdd(splat(lhs[row]), left, sums[row][0]);
        sums[row][1] = hn::MulAdd(splat(lhs[row]), right, sums[row][1]);
      }
    }
    std::array<std::array<float, kTileColumns>, Rows> tile;
#pragma GCC unroll 6
    for (int64_t row = 0; row < Rows; ++row) {
      store(sums[row][0], tile[row].data());
      store(sums[row][1], tile[row].data() + kLanes);
    }
    for (int64_t row = 0; row < Rows; ++row) {
      float* out = strip.out + row * strip.out_stride + column;
      for_each_span(std::min(kTileColumns, strip.columns - column), [&](auto span) HWY_ATTR {
        span.put(plus(span.get(tile[row].data()), span, strip.accumulate ? out : nullptr), out);
      });
    }
  }
}

constexpr std::array<void (*)(const Strip&), kTileRows> kStripByRows{
    multiply_strip<1>, multiply_strip<2>, multiply_strip<3>, multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};

struct Cell {
  Range rows, columns;
  float *packed_lhs, *packed_rhs;
};

void multiply_cell(const KernelCall& call, const MatrixForm& form, bool accumulate, const Cell& cell) {
  const MatrixStrides strides = strides_of(call, form);
  for_each_run(cell.rows, ProductBlocks::kRows, kTileRows, [&](Range rows) {
    for_each_run({0, form.k}, ProductBlocks::kDepth, 1, [&](Range depth) {
      const float* lhs = call.inputs[0].data<float>() + depth.first * strides.lhs;
      const float* rhs = call.inputs[1].data<float>() + depth.first * strides.rhs;
      pack_panels<kTileRows>(lhs + rows.first, strides.lhs, depth.count, rows.count, cell.packed_lhs);
      for_each_run(cell.columns, ProductBlocks::kColumns, kTileColumns, [&](Range columns) {
        pack_panels<kTileColumns>(rhs + columns.first, strides.rhs, depth.count, columns.count, cell.packed_rhs);
        float* out = call.outputs[0].data<float>() + rows.first * strides.out + columns.first;
        for (int64_t row = 0; row < rows.count; row += kTileRows) {
          kStripByRows.at(std::min(kTileRows, rows.count - row) -
                          1)({cell.packed_lhs + row * depth.count, cell.packed_rhs, depth.count, columns.count,
                              accumulate || depth.first > 0, out + row * strides.out, strides.out});
        }
      });
    });
  });
}

void blocked_product_kernel(const KernelCall& call, const MatrixForm& form, bool accumulate) {
  const ProductBlocks blocks(form, omp_get_max_threads());
  const int64_t across = ceil_div(form.n, blocks.cell_columns);
  const int64_t cells = ceil_div(form.m, blocks.cell_rows) * across;
  const int64_t floats = blocks.lhs_floats + blocks.rhs_floats;
  auto* workspace = workspace_of<float>(call, cells * floats);
  parallel_parts(static_cast<int>(cells), cells, [&](int64_t cell, int64_t /*end*/, int /*part*/) {
    const int64_t row = cell / across * blocks.cell_rows;
    const int64_t column = cell % across * blocks.cell_columns;
    multiply_cell(call, form, accumulate,
                  {{row, std::min(blocks.cell_rows, form.m - row)},
                   {column, std::min(blocks.cell_columns, form.n - column)},
                   workspace + cell * floats,
                   workspace + cell * floats + blocks.lhs_floats});
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(blocked_product_kernel);

bool prefers_blocked_product(const MatrixForm& form) {
  return ProductBlocks(form, omp_get_max_threads()).beats_onednn &&
         (hwy::SupportedTargets() & (HWY_AVX3 | HWY_AVX2)) == HWY_AVX2;
}

void blocked_product(const KernelCall& call, const MatrixForm& form, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(blocked_product_kernel)(call, form, accumulate);
}

}  // namespace weft::cpu
#endif
