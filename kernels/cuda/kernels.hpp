#pragma once

#include <cuda_runtime.h>

#include "kernels/support.hpp"

// Each file of ops/ lists the functions that queue its kernels in a function named after it, and the build lists the
// files. None uses atomics, and the order of every sum depends on shapes alone, so all give the same bits on every run.

namespace weft::cuda {

/// The step's numbers. Kernels read them from device memory, so that a captured pass serves every step.
struct DeviceScalars {
  uint64_t seed;
  int64_t step;
  float loss_scale;
  float lr, updates;
  float token_scale;
};

struct Queue {
  cudaStream_t stream;
  DeviceScalars* scalars;
  double capability;  ///< the card's
};

/// Sets the numbers for the kernels that are queued after it.
void write_scalars(const Queue& queue, const StepScalars& scalars);

struct KernelEntry {
  std::string_view op;
  void (*queue)(const Queue&, const KernelCall&);
};
using KernelList = std::vector<KernelEntry>;

#define WEFT_EACH(file) KernelList file##_kernels();
#include "cuda_ops.inc"
#undef WEFT_EACH

Kernel prepare_convolution(const Queue& queue, const KernelCall& call,
                           const std::function<Kernel(const KernelCall&)>& prepare_product);

// What products and attention fall back on.
void activation(const Queue& queue, const KernelCall& call);
void activation_grad(const Queue& queue, const KernelCall& call);
/// Repeats the second input if it is the smaller, so it adds biases too.
void add(const Queue& queue, const KernelCall& call);
void bias_grad(const Queue& queue, const KernelCall& call);
void tiled_attention(const Queue& queue, const KernelCall& call);
void tiled_attention_grad(const Queue& queue, const KernelCall& call);

// The last step of the kernels that keep partial sums.

/// Each of the call's outputs from `first` on, one or two, is its addend + the sum of its rows. `parts` times over,
/// `rows` has a row for each of `kinds`.
void sum_rows(const Queue& queue, const float* rows, int64_t parts, int64_t kinds, const KernelCall& call, int first);
/// out = addend + scale * the sum of `count` terms.
void sum_terms(const Queue& queue, const double* terms, int64_t count, double scale, const Tensor& addend,
               const Tensor& out);

}  // namespace weft::cuda
