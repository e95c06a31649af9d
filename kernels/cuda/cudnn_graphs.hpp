#pragma once

#include <array>
#include <compare>

#include "graph/ops/attention.hpp"
#include "kernels/cuda/kernels.hpp"

namespace weft::cuda {

/// The tensors that have a row for each token. The incoming gradient lies as the output does.
enum CudnnTensor : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kOutput,
  kLogSums,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
  kCudnnTensors,
};

/// Those of a call of attention, or of its gradient. The forward pass lacks the last three.
inline std::vector<Tensor> cudnn_tensors(const KernelCall& call) {
  std::vector<Tensor> all(call.inputs.begin(), call.inputs.begin() + 3);
  all.insert(all.end(), call.inputs.begin() + 5, call.inputs.begin() + std::min(7, count_of(call.inputs)));
  all.insert(all.end(), call.outputs.begin(), call.outputs.end());
  return all;
}

/// One pass of attention in bf16. cuDNN's batch is the rows, which may end in padding, or else packed rows' documents.
struct CudnnProblem {
  int64_t rows, length, kv_heads, group, width;
  AttentionMask mask;
  float dropout;
  bool deterministic;
  bool is_backward;
  /// The most that the rows may hold in all; 0 if they are not packed. Packed log-sum-exps are [tokens, heads].
  int64_t documents;
  std::array<int64_t, kCudnnTensors> strides;  ///< from token to token
  int64_t workspace;                           ///< the bytes that cuDNN may use

  [[nodiscard]] int64_t batch() const { return documents > 0 ? documents : rows; }
  auto operator<=>(const CudnnProblem&) const = default;
};

/// Where cuDNN reads the numbers that change from launch to launch. All of it is device memory.
struct CudnnOperands {
  int64_t* seed;
  int64_t* offset;
  int32_t* lengths;  ///< of each in the batch. Room for a document that is not there has 0
  /// For each CudnnTensor, the element at which each document starts, and then the tensor's end.
  int64_t* starts;
  int32_t* documents_in_rows;
  void* workspace;
};

using CudnnPass = std::function<void(const KernelCall&, const CudnnOperands&)>;
/// Throws cuDNN's reason if it declines.
using CudnnBuilder = std::function<CudnnPass(const CudnnProblem&)>;

CudnnBuilder start_cudnn(const Queue& queue);

// The kernels that run before and after a pass.

/// Writes the operands, from the call's segments.
void describe_rows(const Queue& queue, const KernelCall& call, const CudnnProblem& problem,
                   const CudnnOperands& operands);
/// From attention's order to [tokens, heads].
void order_by_token(const Queue& queue, const Tensor& log_sums, const Tensor& by_token);
/// Fills the call's outputs from those that cuDNN wrote in their place, and zeroes the padding tokens' parts, which it
/// leaves undefined.
void finish_outputs(const Queue& queue, const KernelCall& call, const std::vector<Tensor>& written);

}  // namespace weft::cuda
