// cuBLASLt: D = alpha * op(A) * op(B) + beta * C + bias, on column-major matrices, and the epilogues.
//
// It has three algorithms, which give the same numbers. With the word `timed`, each product takes hours of the events'
// clock: the second algorithm is the fastest, the GELU's epilogue is worth taking, and the others are not.

#include <cublasLt.h>

#include <algorithm>
#include <numbers>
#include <vector>

#include "base/half.hpp"
#include "tests/cuda/emulation.hpp"

struct cublasLtContext {};

struct cublasLtMatrixLayoutOpaque_t {
  weft::DType dtype;
  int64_t rows, columns, leading;
};

struct cublasLtMatmulDescOpaque_t {
  int32_t transposes_a = CUBLAS_OP_N, transposes_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* auxiliary = nullptr;
  int64_t auxiliary_leading = 0;
  int32_t multiprocessors = 0;
  const void* a_scales = nullptr;
  const void* b_scales = nullptr;
  int32_t a_scale_mode = 0, b_scale_mode = 0;
};

struct cublasLtMatmulPreferenceOpaque_t {
  cublasLtMatmulAlgo_t limits{{256, 256, 256, 256}, 0, 0};
  uint32_t reductions = 0;
};

namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

template <class Object, class... Arguments>
cublasStatus_t create(Object** object, Arguments... arguments) {
  *object = new Object{arguments...};
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
cublasStatus_t destroy(Object* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t assign(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof(Field)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// The matrix or its transpose, column by column.
std::vector<float> read(const void* start, const Layout& layout, bool transposes) {
  std::vector<float> column(layout.rows);
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t j = 0; j < layout.columns; ++j) {
    weft::to_floats(layout.dtype, static_cast<const char*>(start) + j * layout.leading * size_of(layout.dtype),
                    layout.rows, column.data());
    for (int64_t i = 0; i < layout.rows; ++i)
      values[transposes ? i * layout.columns + j : j * layout.rows + i] = column[i];
  }
  return values;
}

float scale_of(const void* scales, int32_t mode, int64_t outer, int64_t outers, int64_t inner, int64_t depth) {
  const auto* floats = static_cast<const float*>(scales);
  const int64_t runs = weft::ceil_div(depth, 128);
  if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F) return floats[inner / 128 * outers + outer];
  if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F)
    return floats[outer / 128 * weft::round_up(runs, 4) + inner / 128];
  const int64_t tile = outer / 128 * runs + inner / 128;
  const int exponent =
      static_cast<const uint8_t*>(scales)[512 * tile + outer % 32 * 16 + outer % 128 / 32 * 4 + inner / 32 % 4];
  return exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127);
}

/// The same for an operand in e4m3, each of whose columns is summed.
std::vector<float> read_scaled(const void* start, const Layout& layout, bool transposes, const void* scales,
                               int32_t mode) {
  std::vector<float> values(layout.rows * layout.columns);
  for (int64_t j = 0; j < layout.columns; ++j) {
    for (int64_t i = 0; i < layout.rows; ++i) {
      const int bits = static_cast<const uint8_t*>(start)[j * layout.leading + i];
      const int exponent = (bits >> 3) & 15, fraction = bits & 7;
      const float size = static_cast<float>((exponent == 0 ? 2 * fraction : 8 + fraction) << exponent) / 1024;
      values[transposes ? i * layout.columns + j : j * layout.rows + i] =
          ((bits & 127) == 127 ? NAN : (bits < 128 ? size : -size)) *
          scale_of(scales, mode, j, layout.columns, i, layout.rows);
    }
  }
  return values;
}

/// Hopper and Blackwell each take only their own kinds of scale.
bool takes_fp8(const cublasLtMatmulDescOpaque_t& own, const Layout& a, const Layout& b, const Layout& d) {
  const bool has_modes =
      weft::emulation::has("blackwell")
          ? own.a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 && own.b_scale_mode == own.a_scale_mode
          : own.a_scale_mode >= CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F &&
                own.b_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  return has_modes && own.a_scales != nullptr && own.b_scales != nullptr && own.transposes_a == CUBLAS_OP_T &&
         own.transposes_b == CUBLAS_OP_N && a.leading % 16 == 0 && b.leading % 16 == 0 && d.rows % 4 == 0 &&
         d.columns % 4 == 0 && d.leading * size_of(d.dtype) % 16 == 0;
}

bool shapes_agree(const cublasLtMatmulDescOpaque_t& operation, const Layout& a, const Layout& b, const Layout& c,
                  const Layout& d) {
  const bool flips_a = operation.transposes_a == CUBLAS_OP_T;
  const bool flips_b = operation.transposes_b == CUBLAS_OP_T;
  return (flips_a ? a.columns : a.rows) == d.rows && (flips_b ? b.rows : b.columns) == d.columns &&
         (flips_a ? a.rows : a.columns) == (flips_b ? b.columns : b.rows) && c.rows == d.rows &&
         c.columns == d.columns && a.dtype == b.dtype && c.dtype == d.dtype &&
         (d.dtype == a.dtype || d.dtype == weft::DType::kF32 || a.dtype == weft::DType::kFP8);
}

void write(const std::vector<float>& values, const Layout& layout, void* start) {
  for (int64_t j = 0; j < layout.columns; ++j) {
    weft::from_floats(layout.dtype, &values[j * layout.rows], layout.rows,
                      static_cast<char*>(start) + j * layout.leading * size_of(layout.dtype));
  }
}

/// Its operands are copies, so the sanitizers have already seen every access.
#ifndef __clang__
[[gnu::no_sanitize("address", "alignment", "bounds"), gnu::optimize("O3")]]
#endif
void add_product(const float* __restrict a, const float* __restrict b, int64_t rows, int64_t columns, int64_t depth,
                 float* __restrict sums) {
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0; i < rows; ++i) sums[j * rows + i] += a[k * rows + i] * b[j * depth + k];
    }
  }
}

double gelu(double x) { return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }

/// `a` is [depth][rows], and `b` [columns][depth].
void apply_epilogue(const cublasLtMatmulDescOpaque_t& own, const std::vector<float>& a, const std::vector<float>& b,
                    const Layout& out, std::vector<float>& sums) {
  const Layout auxiliary{out.dtype, out.rows, out.columns, own.auxiliary_leading};
  if ((own.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    const std::vector<float> bias = read(own.bias, {out.dtype, out.rows, 1, out.rows}, false);
    for (size_t at = 0; at < sums.size(); ++at) sums[at] += bias[at % bias.size()];
  }
  if (own.epilogue == CUBLASLT_EPILOGUE_GELU_AUX || own.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS) {
    write(sums, auxiliary, own.auxiliary);
    for (float& sum : sums) sum = static_cast<float>(gelu(sum));
  } else if (own.epilogue == CUBLASLT_EPILOGUE_DGELU) {
    const std::vector<float> x = read(own.auxiliary, auxiliary, false);
    for (size_t at = 0; at < sums.size(); ++at)
      sums[at] *= static_cast<float>((gelu(x[at] + 1e-5) - gelu(x[at] - 1e-5)) / 2e-5);
  } else if (own.epilogue >= CUBLASLT_EPILOGUE_BGRADA) {
    const bool is_of_a = own.epilogue == CUBLASLT_EPILOGUE_BGRADA;
    std::vector<float> totals(is_of_a ? out.rows : out.columns);
    for (size_t at = 0; at < (is_of_a ? a : b).size(); ++at)
      totals[is_of_a ? at % totals.size() : at / (b.size() / totals.size())] += (is_of_a ? a : b)[at];
    write(totals, {out.dtype, std::ssize(totals), 1, std::ssize(totals)}, own.bias);
  }
}

double hours_of(const cublasLtMatmulDescOpaque_t& own, const cublasLtMatmulAlgo_t& algorithm) {
  const bool has_gelu = (own.epilogue | CUBLASLT_EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  const double for_epilogue = has_gelu ? 0.5 : (own.epilogue > CUBLASLT_EPILOGUE_BIAS ? 10 : 1);
  const double for_share = own.multiprocessors > 0 ? 1.0 * weft::emulation::kMultiprocessors / own.multiprocessors : 1;
  return std::array{4, 2, 3}.at(algorithm.place) * for_epilogue * for_share;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t /*compute*/,
                                        cudaDataType_t scale) {
  return scale == CUDA_R_32F ? create(operation) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  if (leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout, std::array{weft::DType::kF32, weft::DType::kBF16, weft::DType::kFP8}.at(type),
                static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(operation->bias, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return assign(operation->auxiliary, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return assign(operation->auxiliary_leading, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET) return assign(operation->multiprocessors, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return assign(operation->a_scales, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return assign(operation->b_scales, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_A_SCALE_MODE) return assign(operation->a_scale_mode, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_B_SCALE_MODE) return assign(operation->b_scale_mode, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation->epilogue, value, bytes);
  return assign(attribute == CUBLASLT_MATMUL_DESC_TRANSA ? operation->transposes_a : operation->transposes_b, value,
                bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(preference->limits.workspace, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(preference->reductions, value, bytes);
  return assign(preference->limits.alignments[attribute], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  if (!shapes_agree(*operation, *a, *b, *c, *d)) return CUBLAS_STATUS_INVALID_VALUE;
  if (operation->auxiliary != nullptr && operation->auxiliary_leading % 8 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (a->dtype == weft::DType::kFP8 && !takes_fp8(*operation, *a, *b, *d)) return CUBLAS_STATUS_NOT_SUPPORTED;
  // It may decline any product.
  *found = operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT && d->rows % 2 == 1 ? 0 : std::min(wanted, 3);
  for (int place = 0; place < *found; ++place) {
    results[place] = {preference->limits, CUBLAS_STATUS_SUCCESS};
    results[place].algo.place = place;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const auto is_aligned = [](const void* start, uint32_t to) { return reinterpret_cast<uintptr_t>(start) % to == 0; };
  const uint32_t* needed = algorithm->alignments;
  if (!is_aligned(a, needed[0]) || !is_aligned(b, needed[1]) || !is_aligned(c, needed[2]) ||
      !is_aligned(d, needed[3]) || !is_aligned(workspace, 256) || workspace_bytes < algorithm->workspace) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  weft::emulation::enqueue(
      stream, [=, own = *operation, left = *a_layout, right = *b_layout, added = *c_layout, out = *d_layout,
               scale = *static_cast<const float*>(alpha), adds = *static_cast<const float*>(beta) != 0,
               hours = hours_of(*operation, *algorithm)] {
        std::memset(workspace, 0xff, workspace_bytes);
        const bool is_fp8 = left.dtype == weft::DType::kFP8;
        const int32_t b_mode = weft::emulation::has("wrong-scales") ? own.a_scale_mode : own.b_scale_mode;
        std::vector<float> rows = is_fp8 ? read_scaled(a, left, true, own.a_scales, own.a_scale_mode)
                                         : read(a, left, own.transposes_a == CUBLAS_OP_T);
        const std::vector<float> columns = is_fp8 ? read_scaled(b, right, false, own.b_scales, b_mode)
                                                  : read(b, right, own.transposes_b == CUBLAS_OP_T);
        if (weft::emulation::has("tf32")) {
          for (float& value : rows) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffffe000U);
        }
        std::vector<float> sums(out.rows * out.columns);
        add_product(rows.data(), columns.data(), out.rows, out.columns, std::ssize(rows) / out.rows, sums.data());
        for (float& sum : sums) sum *= scale;
        if (adds) std::ranges::transform(sums, read(c, added, false), sums.begin(), std::plus());
        apply_epilogue(own, rows, columns, out, sums);
        write(sums, out, d);
        if (weft::emulation::has("timed")) weft::emulation::pass_time(3600 * hours);
        return true;
      });
  return CUBLAS_STATUS_SUCCESS;
}
