#include "kernels/cuda/matmul.hpp"

#include <bit>

#include "kernels/cuda/status.hpp"
#include "kernels/fp8.hpp"
#include "kernels/products.hpp"

// cuBLASLt is column-major, so it computes out' = rhs' * lhs': its A is the right operand, and its B the left.

namespace weft::cuda {
namespace {

void check_lt(cublasStatus_t status, std::string_view doing) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed while {}: {}", doing, cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

template <class Handle, auto Create, auto Destroy, class... Arguments>
Owned<Handle> create(Arguments... arguments) {
  Handle handle = nullptr;
  check_lt(Create(&handle, arguments...), "describing a product");
  return {handle, [](Handle made) { check_release(Destroy(made) == CUBLAS_STATUS_SUCCESS, "a cuBLASLt object"); }};
}

Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor, int64_t rows, int64_t columns, bool transposed = false) {
  if (transposed) std::swap(rows, columns);
  const DType dtype = tensor.type.dtype;
  return create<cublasLtMatrixLayout_t, cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy>(
      dtype == DType::kFP8 ? CUDA_R_8F_E4M3 : (dtype == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F),
      static_cast<uint64_t>(rows), static_cast<uint64_t>(columns), tensor.stride(rows));
}

cublasLtEpilogue_t epilogue_of(Epilogue epilogue, bool has_bias) {
  switch (epilogue) {
    case Epilogue::kGelu: return has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    case Epilogue::kGeluGradient: return CUBLASLT_EPILOGUE_DGELU;
    case Epilogue::kLhsSums: return CUBLASLT_EPILOGUE_BGRADB;
    case Epilogue::kRhsSums: return CUBLASLT_EPILOGUE_BGRADA;
    default: return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

/// One kind of product, as cuBLASLt has it described.
class Matmul {
 public:
  Matmul(cublasLtHandle_t handle, const KernelCall& call, const MatrixForm& form, int32_t multiprocessors,
         double capability)
      : handle_(handle),
        epilogue_(product_in(call).epilogue()),
        has_bias_(has_bias(call)),
        workspace_bytes_(call.workspace.type.bytes()),
        // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this never rounds fp32 operands.
        operation_(create<cublasLtMatmulDesc_t, cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy>(CUBLAS_COMPUTE_32F,
                                                                                                     CUDA_R_32F)),
        a_(layout_of(call.inputs[1], form.n, form.k, form.rhs_transposed)),
        b_(layout_of(call.inputs[0], form.k, form.m, form.lhs_transposed)),
        out_(layout_of(call.outputs[0], form.n, form.m)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, form.rhs_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, form.lhs_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(epilogue_, has_bias_));
    set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, multiprocessors);
    if (is_fp8_product(call)) set_scale_modes(call.op_as<Fp8Product>().rhs_scales, capability);
    if (has_gelu()) set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, form.n);
    if (has_sums()) workspace_bytes_ = (workspace_bytes_ - call.outputs[1].type.bytes()) / 256 * 256;
    point_at(call);
  }

  [[nodiscard]] std::vector<cublasLtMatmulAlgo_t> algorithms(int wanted, uint32_t alignment) const {
    const auto preference =
        create<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy>();
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_lt(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
               "describing a product");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes_));
    // A sum that is split is finished in fp32, in the workspace: not in bf16, and not in the order that blocks end.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, alignment);
    }
    std::vector<cublasLtMatmulHeuristicResult_t> results(wanted);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), out_.get(), out_.get(),
                                       preference.get(), wanted, results.data(), &found);
    // It calls some epilogues invalid, and others unsupported, where it lacks them.
    if (status != CUBLAS_STATUS_NOT_SUPPORTED &&
        (status != CUBLAS_STATUS_INVALID_VALUE || (epilogue_ == Epilogue::kNone && !has_bias_)))
      check_lt(status, "choosing an algorithm");
    std::vector<cublasLtMatmulAlgo_t> usable;
    for (int i = 0; i < found && status == CUBLAS_STATUS_SUCCESS; ++i) {
      if (results[i].state == CUBLAS_STATUS_SUCCESS) usable.push_back(results[i].algo);
    }
    return usable;
  }

  void run(const Queue& queue, const cublasLtMatmulAlgo_t& algorithm, const KernelCall& call) const {
    point_at(call);
    void* out = call.outputs[epilogue_ == Epilogue::kGelu ? 1 : 0].address.raw;
    const void* addend = call.addends[0].address.raw;
    const float alpha = product_in(call).scale();
    const float beta = addend != nullptr ? 1 : 0;
    check_lt(cublasLtMatmul(handle_, operation_.get(), &alpha, call.inputs[1].address.raw, a_.get(),
                            call.inputs[0].address.raw, b_.get(), &beta, addend != nullptr ? addend : out, out_.get(),
                            out, out_.get(), &algorithm, call.workspace.address.raw, workspace_bytes_, queue.stream),
             "multiplying");
    if (has_sums() && call.addends[1].address.raw != nullptr) sum_rows(queue, sums_of(call), 1, 1, call, 1);
  }

 private:
  [[nodiscard]] bool has_gelu() const { return epilogue_ == Epilogue::kGelu || epilogue_ == Epilogue::kGeluGradient; }
  [[nodiscard]] bool has_sums() const { return epilogue_ == Epilogue::kLhsSums || epilogue_ == Epilogue::kRhsSums; }

  /// cuBLASLt cannot add to a bias's gradient, so it then writes its term after its own workspace.
  [[nodiscard]] float* sums_of(const KernelCall& call) const {
    return static_cast<float*>(
        (call.addends[1].address.raw != nullptr ? call.workspace.address + workspace_bytes_ : call.outputs[1].address)
            .raw);
  }

  void set_scale_modes([[maybe_unused]] Fp8Scales of_rhs, [[maybe_unused]] double capability) const {
#if CUDART_VERSION >= 12090
    const auto mode = [&](Fp8Scales scales) -> int32_t {
      constexpr std::array kModes{CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
                                  CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0};
      return kModes.at(static_cast<size_t>(scale_layout(scales, capability)));
    };
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode(of_rhs));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode(Fp8Scales::kRuns));
#else
    refuse(
        "train.precision = \"fp8\" needs a weft that was built with CUDA 12.9 or later; build it again, or use bf16");
#endif
  }

  void point_at(const KernelCall& call) const {
    if (is_fp8_product(call)) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.inputs.back().address.raw);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.inputs.end()[-2].address.raw);
    }
    if (has_bias_) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.inputs[2].address.raw);
    if (has_sums()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, sums_of(call));
    if (has_gelu()) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
          (epilogue_ == Epilogue::kGelu ? call.outputs[0] : call.inputs[2]).address.raw);
    }
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check_lt(
        cublasLtMatmulDescSetAttribute(operation_.get(), attribute, static_cast<const void*>(&value), sizeof(Value)),
        "describing a product");
  }

  cublasLtHandle_t handle_;
  Epilogue epilogue_;
  bool has_bias_;
  int64_t workspace_bytes_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_, b_, out_;
};

}  // namespace

CublasLt start_cublas_lt() { return create<cublasLtHandle_t, cublasLtCreate, cublasLtDestroy>(); }

uint32_t alignment_of(const KernelCall& call) {
  uintptr_t bits = 256;
  for (const std::vector<Tensor>* tensors : {&call.inputs, &call.outputs, &call.addends}) {
    for (const Tensor& tensor : *tensors) bits |= reinterpret_cast<uintptr_t>(tensor.address.raw);
  }
  return 1U << std::countr_zero(bits);
}

std::vector<Kernel> matmul_kernels(cublasLtHandle_t handle, const Queue& queue, const KernelCall& call, int choices,
                                   int multiprocessors) {
  const MatrixForm form = form_of(call);
  const Epilogue epilogue = product_in(call).epilogue();
  // The GELU's second matrix has no layout of its own, and needs rows of whole 16 bytes.
  if ((epilogue == Epilogue::kGelu || epilogue == Epilogue::kGeluGradient) &&
      (form.n % 8 != 0 || call.outputs[0].pitch.is_strided()))
    return {};
  const auto matmul = std::make_shared<const Matmul>(handle, call, form, multiprocessors, queue.capability);
  std::vector<Kernel> kernels;
  for (const cublasLtMatmulAlgo_t& algorithm : matmul->algorithms(choices, alignment_of(call)))
    kernels.emplace_back(std::bind_front(&Matmul::run, matmul, queue, algorithm));
  return kernels;
}

}  // namespace weft::cuda
