// Takes the place of kernels/cuda/cudnn_graphs.cpp, so that the code round it runs. It is no emulation of cuDNN: weft's
// own kernels compute, on the documents that the lengths and the starts describe, and all other tokens are then
// spoiled, since cuDNN leaves those undefined.

#include <algorithm>

#include "kernels/cuda/cudnn_graphs.hpp"
#include "tests/cuda/emulation.hpp"

namespace weft::cuda {
namespace {

/// Each token's place in cuDNN's batch, from 1; 0 for one that has none.
void read_segments(const CudnnProblem& problem, const CudnnOperands& operands, std::vector<int32_t>& segments) {
  std::ranges::fill(segments, 0);
  for (int32_t item = 0; item < problem.batch(); ++item) {
    const int64_t length = operands.lengths[item];
    const int64_t first =
        problem.documents > 0 ? operands.starts[item] / problem.strides[kQueries] : item * problem.length;
    if (length < (problem.documents > 0 ? 0 : 1) || length > problem.length || first < 0 ||
        first + length > std::ssize(segments))
      emulation::misuse("a length or a start is out of cuDNN's range");
    for (int64_t tensor = 0; tensor < kCudnnTensors && problem.documents > 0; ++tensor) {
      const int64_t* starts = operands.starts + tensor * (problem.documents + 1) + item;
      const int64_t stride = problem.strides.at(tensor);
      if (starts[0] != first * stride || starts[1] < (first + length) * stride)
        emulation::misuse("the tensors' documents differ, or overlap");
    }
    std::fill_n(segments.begin() + first, length, item + 1);
  }
}

/// What a pass holds until it has run.
struct Staged {
  std::vector<int32_t> segments;
  std::vector<float> log_sums;  ///< in the order of weft's kernels
};

float& log_sum_at(const CudnnProblem& problem, float* all, bool is_by_token, int64_t token, int64_t head) {
  const int64_t heads = problem.strides[kLogSums];
  return all[is_by_token ? token * heads + head
                         : (token / problem.length * heads + head) * problem.length + token % problem.length];
}

void run_pass(const Queue& queue, const CudnnProblem& problem, const KernelCall& given, const CudnnOperands& operands) {
  const std::vector<Tensor> tensors = cudnn_tensors(given);
  const int64_t tokens = problem.rows * problem.length;
  const int64_t heads = problem.strides[kLogSums];
  const auto staged =
      std::make_shared<Staged>(Staged{std::vector<int32_t>(tokens), std::vector<float>(tokens * heads)});
  auto* log_sums = tensors[kLogSums].data<float>();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].stride(tensors[i].type.elements() / tokens) != problem.strides.at(i))
      emulation::misuse("a tensor's stride is not the one that cuDNN's graph was built for");
  }
  emulation::enqueue(queue.stream, [=] {
    read_segments(problem, operands, staged->segments);
    for (int64_t at = 0; at < tokens * heads && problem.is_backward; ++at) {
      log_sum_at(problem, staged->log_sums.data(), false, at / heads, at % heads) =
          log_sum_at(problem, log_sums, problem.documents > 0, at / heads, at % heads);
    }
    return std::memset(operands.workspace, 0xff, problem.workspace) != nullptr;
  });

  KernelCall call = given;
  if (!problem.is_backward && emulation::has("wrong-cudnn")) call.op = std::make_shared<Attention>(AttentionOptions{1});
  call.workspace = {{operands.workspace}, {DType::kF32, {problem.workspace / 4}}, {}};
  call.inputs[3].address = {staged->segments.data()};
  (problem.is_backward ? call.inputs[6] : call.outputs[1]).address = {staged->log_sums.data()};
  (problem.is_backward ? tiled_attention_grad : tiled_attention)(queue, call);

  emulation::enqueue(queue.stream, [=] {
    for (int64_t token = 0; token < tokens; ++token) {
      const bool is_live = staged->segments[token] != 0;
      for (int64_t head = 0; head < heads && !problem.is_backward; ++head) {
        log_sum_at(problem, log_sums, problem.documents > 0, token, head) =
            is_live ? log_sum_at(problem, staged->log_sums.data(), false, token, head) : NAN;
      }
      for (const Tensor& output : given.outputs) {
        const int64_t width = token_width(output.type);
        if (!is_live && output.type.dtype == DType::kBF16)
          std::fill_n(output.data<uint16_t>() + token * output.stride(width), width, 0xffff);
      }
    }
    return true;
  });
}

}  // namespace

CudnnBuilder start_cudnn(const Queue& queue) {
  return [queue](const CudnnProblem& problem) -> CudnnPass {
    if (emulation::has("few-documents") && problem.is_backward && problem.documents > 2 * problem.rows)
      fail("cuDNN takes no more documents");
    return std::bind_front(run_pass, queue, problem);
  };
}

}  // namespace weft::cuda
