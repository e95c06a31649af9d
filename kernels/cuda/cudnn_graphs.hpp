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

constexpr bool is_of_keys(int tensor) {
  return tensor == kKeys || tensor == kValues || tensor == kKeyGradient || tensor == kValueGradient;
}

/// Those of a call of attention, or of its gradient. The forward pass lacks the last three.
inline std::vector<Tensor> cudnn_tensors(const KernelCall& call) {
  std::vector<Tensor> all(call.inputs.begin(), call.inputs.begin() + 3);
  const bool is_backward = call.op->name() == AttentionGrad::kName;
  if (is_backward) all.insert(all.end(), {call.inputs[5], call.inputs[6]});
  all.insert(all.end(), call.outputs.begin(), call.outputs.begin() + (is_backward ? 3 : 2));
  return all;
}

/// One pass of attention in bf16. cuDNN's batch is the rows, which may end in padding, or else packed rows' documents.
/// Where the queries are a piece of the row, each item has the keys that they can see, and the two end together.
struct CudnnProblem {
  int64_t rows, length, keys, kv_heads, group, width;
  AttentionMask mask;
  float dropout;
  bool has_alibi, has_biases;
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
  int32_t* lengths;  ///< the queries of each in the batch. Room for a document that is not there has 0
  int32_t* key_lengths;
  int32_t* reaches;  ///< for each row, the first key that a query sees and the end of the last
  /// For each CudnnTensor, the element at which each document starts, and then the tensor's end.
  int64_t* starts;
  int32_t* documents_in_rows;
  BFloat16 *biases, *bias_gradients;  ///< [heads, queries, keys], for a call with a table
  float* diagonal_sums;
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
/// Spreads the call's table over the matrices of biases. For the gradient it also zeroes cuDNN's workspace, from which
/// that sums all rows' scores, even those of padding.
void write_biases(const Queue& queue, const KernelCall& call, const CudnnProblem& problem,
                  const CudnnOperands& operands);
void sum_bias_gradients(const Queue& queue, const KernelCall& call, const CudnnOperands& operands);
/// From attention's order to [tokens, heads].
void order_by_token(const Queue& queue, const Tensor& log_sums, const Tensor& by_token);
/// Fills the call's outputs from those that cuDNN wrote in their place, and zeroes the parts of padding and of
/// keys out of reach, which it leaves undefined.
void finish_outputs(const Queue& queue, const KernelCall& call, const std::vector<Tensor>& written,
                    const CudnnOperands& operands);

}  // namespace weft::cuda
