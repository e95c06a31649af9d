#include "graph/ops/product.hpp"

#include <oneapi/dnnl/dnnl.h>

#include <atomic>

#include "kernels/cpu/amx_product.hpp"
#include "kernels/cpu/bf16_product.hpp"
#include "kernels/cpu/blocked_product.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/low_rank_product.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/products.hpp"

namespace weft::cpu {
namespace {

/// A part of a row-major matrix.
struct Window {
  int64_t row, rows, column, columns, stride;

  [[nodiscard]] int64_t at(int64_t own_row) const { return (row + own_row) * stride + column; }
};

void multiply(const MatrixForm& form, const MatrixStrides& strides, float scale, const float* lhs, const float* rhs,
              bool accumulate, float* out) {
  if (!multiply_in_fp32(form, strides, scale, lhs, rhs, accumulate, out))
    fail("oneDNN failed on a {} x {} x {} product", form.m, form.n, form.k);
}

/// Puts the addend and the bias of a window of the output into `sums`. Returns false if the call has neither.
template <class In, class Out>
bool start_sums(const KernelCall& call, const Window& window, float* sums, int64_t sums_stride) {
  const Out* addend = call.addends[0].data<Out>();
  const In* bias = call.inputs.size() > 2 ? call.inputs[2].data<In>() + window.column : nullptr;
  if (bias == nullptr && (addend == nullptr || static_cast<const void*>(addend) == sums)) return addend != nullptr;
  parallel_rows(window.rows, window.columns, [&](int64_t row) {
    float* out = sums + row * sums_stride;
    const Out* added = addend != nullptr ? addend + window.at(row) : nullptr;
#pragma omp simd
    for (int64_t i = 0; i < window.columns; ++i) {
      out[i] = (added != nullptr ? widen(added[i]) : 0) + (bias != nullptr ? widen(bias[i]) : 0);
    }
  });
  return true;
}

void widen_window(const BFloat16* matrix, const Window& window, float* out) {
  parallel_rows(window.rows, window.columns, [&](int64_t row) {
    const BFloat16* from = matrix + window.at(row);
#pragma omp simd
    for (int64_t i = 0; i < window.columns; ++i) out[row * window.columns + i] = widen(from[i]);
  });
}

/// Where a window of an operand lies in memory, which may hold the operand transposed.
Window stored(Window window, bool transposed) {
  return transposed ? Window{window.column, window.columns, window.row, window.rows, window.stride} : window;
}

/// Multiplies bf16 operands one widened tile at a time, and rounds each sum once.
template <class Out>
void multiply_widened(const KernelCall& call, const MatrixForm& form) {
  constexpr int64_t kSide = kWidenedTile;
  const int64_t lhs_floats = std::min(form.m, kSide) * std::min(form.k, kSide);
  const int64_t rhs_floats = std::min(form.k, kSide) * std::min(form.n, kSide);
  auto* lhs = workspace_of<float>(call, lhs_floats + rhs_floats + std::min(form.m, kSide) * std::min(form.n, kSide));
  const MatrixStrides strides = strides_of(call, form);
  float* rhs = lhs + lhs_floats;
  float* sums = rhs + rhs_floats;
  for (int64_t m = 0; m < form.m; m += kSide) {
    for (int64_t n = 0; n < form.n; n += kSide) {
      const Window out{m, std::min(kSide, form.m - m), n, std::min(kSide, form.n - n), strides.out};
      const bool started = start_sums<BFloat16, Out>(call, out, sums, out.columns);
      for (int64_t k = 0; k < form.k; k += kSide) {
        const int64_t depth = std::min(kSide, form.k - k);
        widen_window(call.inputs[0].data<BFloat16>(), stored({m, out.rows, k, depth, strides.lhs}, form.lhs_transposed),
                     lhs);
        widen_window(call.inputs[1].data<BFloat16>(),
                     stored({k, depth, n, out.columns, strides.rhs}, form.rhs_transposed), rhs);
        const MatrixForm tile{out.rows, out.columns, depth, form.lhs_transposed, form.rhs_transposed};
        multiply(tile, {tile.row_width(0), tile.row_width(1), tile.n}, call.op_as<Product>().scale(), lhs, rhs,
                 started || k > 0, sums);
      }
      parallel_rows(out.rows, out.columns, [&](int64_t row) {
        Out* to = call.outputs[0].data<Out>() + out.at(row);
        for (int64_t i = 0; i < out.columns; ++i) narrow(sums[row * out.columns + i], to[i]);
      });
    }
  }
}

/// With a transposed rhs, oneDNN's own way to share a deep product among threads can take a third longer than one call
/// for each. 1 leaves the sharing to it.
int separate_parts(const MatrixForm& form) {
  constexpr int64_t kLeastSide = 256;
  const int threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  return form.rhs_transposed && std::max(form.m, form.n) >= kLeastSide * threads &&
                 std::min(form.m, form.n) >= kLeastSide / 2
             ? threads
             : 1;
}

}  // namespace

bool multiply_in_fp32(const MatrixForm& form, const MatrixStrides& strides, float scale, const float* lhs,
                      const float* rhs, bool accumulate, float* out) {
  if (scale == 1 && prefers_amx_product(form)) {
    amx_product(form, strides, lhs, rhs, accumulate, out);
    return true;
  }
  const auto part = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
    return dnnl_sgemm(form.lhs_transposed ? 'T' : 'N', form.rhs_transposed ? 'T' : 'N', rows, columns, form.k, scale,
                      lhs + row * (form.lhs_transposed ? 1 : strides.lhs), strides.lhs,
                      rhs + column * (form.rhs_transposed ? strides.rhs : 1), strides.rhs, accumulate ? 1 : 0,
                      out + row * strides.out + column, strides.out) == dnnl_success;
  };
  std::atomic<bool> has_worked = true;
  parallel_parts(separate_parts(form), std::max(form.m, form.n), [&](int64_t first, int64_t end, int /*part*/) {
    if (!(form.m >= form.n ? part(first, end - first, 0, form.n) : part(0, form.m, first, end - first)))
      has_worked = false;
  });
  return has_worked;
}

Kernel prepare_product(const KernelCall& call, Bf16Products& bf16_products) {
  const auto& op = call.op_as<Product>();
  if (const Epilogue epilogue = op.epilogue(); epilogue != Epilogue::kNone) {
    return one_after_the_other(
        prepare_product(split_epilogue(call)[0], bf16_products),
        epilogue == Epilogue::kGelu ? activation : (epilogue == Epilogue::kGeluGradient ? activation_grad : bias_grad));
  }
  if (call.inputs[0].type.dtype == DType::kBF16) {
    if (suits_low_rank_product(call, form_of(call))) return low_rank_product;
    if (has_bf16_products()) return std::bind_front(&Bf16Products::multiply, &bf16_products);
    return [](const KernelCall& launch) {
      with_storage(launch.outputs[0], [&]<class Out>(Out) { multiply_widened<Out>(launch, form_of(launch)); });
    };
  }
  return [is_blocked = op.scale() == 1 && prefers_blocked_product(form_of(call))](const KernelCall& launch) {
    const MatrixForm form = form_of(launch);
    auto* out = launch.outputs[0].data<float>();
    const MatrixStrides strides = strides_of(launch, form);
    const bool started = start_sums<float, float>(launch, {0, form.m, 0, form.n, strides.out}, out, strides.out);
    if (is_blocked) return blocked_product(launch, form, started);
    multiply(form, strides, launch.op_as<Product>().scale(), launch.inputs[0].data<float>(),
             launch.inputs[1].data<float>(), started, out);
  };
}

KernelList product_kernels() { return {{Product::kName, nullptr, prepare_product}}; }

}  // namespace weft::cpu
