// Each file of ops/ lists its kernels in a function named after it, and the build lists the files. An op's own header
// says what it computes. Results depend on the number of threads only through the order of sums, which is fixed for a
// given number.
#pragma once

#include "runtime/device.hpp"

namespace weft::cpu {

struct KernelEntry {
  std::string_view op;
  void (*run)(const KernelCall&);
  Kernel (*prepare)(const KernelCall&) = nullptr;  ///< in its place, for a kernel with set-up
};
using KernelList = std::vector<KernelEntry>;

#define WEFT_EACH(file) KernelList file##_kernels();
#include "cpu_ops.inc"
#undef WEFT_EACH

// What a product's epilogue runs.
void activation(const KernelCall& call);
void activation_grad(const KernelCall& call);
void bias_grad(const KernelCall& call);

}  // namespace weft::cpu
