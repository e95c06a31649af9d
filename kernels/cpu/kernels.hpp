// Each file of ops/ lists its kernels in a function named after it, and the build lists the files. An op's own header
// says what it computes. Results depend on the number of threads only through the order of sums, which is fixed for a
// given number.
#pragma once

#include "graph/ops/product.hpp"
#include "runtime/device.hpp"

namespace weft::cpu {

class Bf16Products;

struct KernelEntry {
  std::string_view op;
  void (*run)(const KernelCall&);
  Kernel (*prepare)(const KernelCall&, Bf16Products&) = nullptr;  ///< in its place, for a kernel with set-up
};
using KernelList = std::vector<KernelEntry>;

#define WEFT_EACH(file) KernelList file##_kernels();
#include "cpu_ops.inc"
#undef WEFT_EACH

/// out (+)= scale * lhs * rhs. Returns false if oneDNN fails.
[[nodiscard]] bool multiply_in_fp32(const MatrixForm& form, const MatrixStrides& strides, float scale, const float* lhs,
                                    const float* rhs, bool accumulate, float* out);
Kernel prepare_product(const KernelCall& call, Bf16Products& bf16_products);

// What a product's epilogue runs.
void activation(const KernelCall& call);
void activation_grad(const KernelCall& call);
void bias_grad(const KernelCall& call);

}  // namespace weft::cpu
