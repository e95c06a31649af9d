#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/low_rank_product.cpp"
#include "kernels/cpu/low_rank_product.hpp"

#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"
#include "kernels/products.hpp"
#include "target/workspace.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// Their sums stay in registers.
constexpr int64_t kRows = 8;

/// Some columns of the right operand, times the scale, as [depth][stride] in fp32.
struct Panel {
  const float* data;
  int64_t first, columns, stride;
};

void add_rows(const KernelCall& call, const MatrixForm& form, const MatrixStrides& strides, const Panel& panel,
              int64_t first_row) {
  const int64_t rows = std::min(kRows, form.m - first_row);
  std::array<std::array<float, kRows>, kDeepestLowRank> left;
  for (int64_t row = 0; row < kRows; ++row) {
    const BFloat16* from = call.inputs[0].data<BFloat16>() + (first_row + std::min(row, rows - 1)) * strides.lhs;
    for (int64_t k = 0; k < form.k; ++k) left[k][row] = widen(from[k]);
  }
  const int64_t start = first_row * strides.out + panel.first;
  const BFloat16* addend = shifted(call.addends[0].data<BFloat16>(), start);
  BFloat16* out = call.outputs[0].data<BFloat16>() + start;
  for_each_span(panel.columns, [&](auto span) HWY_ATTR {
    std::array<Vec, kRows> sums;
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRows; ++row) sums[row] = splat(0);
    for (int64_t k = 0; k < form.k; ++k) {
      const Vec right = load(panel.data + k * panel.stride + span.at);
#pragma GCC unroll 8
      for (int64_t row = 0; row < kRows; ++row) sums[row] = hn::MulAdd(splat(left[k][row]), right, sums[row]);
    }
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRows; ++row) {
      if (row < rows) span.put(plus(sums[row], span, shifted(addend, row * strides.out)), out + row * strides.out);
    }
  });
}

void low_rank_product_kernel(const KernelCall& call) {
  const MatrixForm form = form_of(call);
  const MatrixStrides strides = strides_of(call, form);
  const float scale = call.op_as<Product>().scale();
  for (int64_t first = 0; first < form.n; first += kWidenedTile) {
    const int64_t columns = std::min(kWidenedTile, form.n - first);
    const int64_t stride = round_up(columns, kLanes);
    auto* panel = workspace_of<float>(call, form.k * stride);
    for (int64_t k = 0; k < form.k; ++k) {
      for (int64_t i = 0; i < stride; ++i) {
        const int64_t at = form.rhs_transposed ? (first + i) * strides.rhs + k : k * strides.rhs + first + i;
        panel[k * stride + i] = i < columns ? scale * widen(call.inputs[1].data<BFloat16>()[at]) : 0;
      }
    }
    parallel_rows(ceil_div(form.m, kRows), kRows * columns, [&](int64_t block) {
      add_rows(call, form, strides, {panel, first, columns, stride}, block * kRows);
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

WEFT_DISPATCH(low_rank_product)

bool suits_low_rank_product(const KernelCall& call, const MatrixForm& form) {
  const Tensor& out = call.outputs[0];
  return out.type.dtype == DType::kBF16 && out.pitch.is_strided() && form.k <= kDeepestLowRank &&
         !form.lhs_transposed && call.inputs.size() == 2;
}

}  // namespace weft::cpu
#endif
