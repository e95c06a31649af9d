// Takes the place of kernels/cuda/cudnn_graphs.cpp, so that the code round it runs. It is no emulation of cuDNN: weft's
// own kernels compute, on the documents that the lengths and the starts describe, and all other tokens are then
// spoiled, since cuDNN leaves those undefined.

#include <algorithm>

#include "kernels/cuda/cudnn_graphs.hpp"
#include "tests/cuda/emulation.hpp"

namespace weft::cuda {
namespace {

/// What a pass holds until it has run.
struct Staged {
  std::vector<int32_t> segments;  ///< each key's place in cuDNN's batch, from 1; 0 for one that has none
  std::vector<bool> is_live;      ///< by query
  std::vector<float> log_sums;    ///< in the order of weft's kernels
  std::vector<float> table_gradient = {};
};

/// cuDNN is not told `first_query`, the position of a row's first query. It lets an item's queries and keys end
/// together, so that must come to the same.
void read_items(const CudnnProblem& problem, const CudnnOperands& operands, int64_t first_query, Staged& staged) {
  for (int32_t item = 0; item < problem.batch(); ++item) {
    const auto first_in = [&](CudnnTensor tensor, int64_t length) {
      return problem.documents > 0
                 ? operands.starts[tensor * (problem.documents + 1) + item] / problem.strides.at(tensor)
                 : item * length;
    };
    const int64_t query = first_in(kQueries, problem.length), queries = operands.lengths[item];
    const int64_t key = first_in(kKeys, problem.keys), keys = operands.key_lengths[item];
    if (queries < (problem.documents > 0 ? 0 : 1) || queries > problem.length ||
        keys < (problem.mask.is_causal ? queries : std::min<int64_t>(queries, 1)) || keys > problem.keys ||
        std::min(query, key) < 0 || query + queries > std::ssize(staged.is_live) ||
        key + keys > std::ssize(staged.segments))
      emulation::misuse("a length or a start is out of cuDNN's range");
    for (int tensor = 0; tensor < kCudnnTensors && problem.documents > 0; ++tensor) {
      const int64_t* starts = operands.starts + tensor * (problem.documents + 1) + item;
      const int64_t stride = problem.strides.at(tensor);
      const auto [first, count] = is_of_keys(tensor) ? std::pair(key, keys) : std::pair(query, queries);
      if (starts[0] != first * stride || starts[1] < (first + count) * stride)
        emulation::misuse("the tensors' documents differ, or overlap");
    }
    const bool stands_for_padding = problem.documents == 0 && keys == 1;
    if (problem.mask.is_causal && queries > 0 && !stands_for_padding &&
        first_query + query % problem.length + queries != key % problem.keys + keys)
      emulation::misuse("an item's queries and keys do not end together");
    std::fill_n(staged.segments.begin() + key, keys, item + 1);
    std::fill_n(staged.is_live.begin() + query, queries, true);
  }
}

float& log_sum_at(const CudnnProblem& problem, float* all, bool is_by_token, int64_t token, int64_t head) {
  const int64_t heads = problem.strides[kLogSums];
  return all[is_by_token ? token * heads + head
                         : (token / problem.length * heads + head) * problem.length + token % problem.length];
}

/// weft's kernels go by the table, so the matrices must agree with that. Each bucket's gradient goes to one of its
/// scores, in the first row or column.
void pass_biases(const CudnnProblem& problem, const KernelCall& call, const CudnnOperands& operands, Staged& staged) {
  const Tensor& buckets = call.inputs.back();
  for (int64_t at = 0; at < problem.kv_heads * problem.length * problem.keys; ++at) {
    const int64_t ahead = at % problem.keys - at / problem.keys % problem.length;
    const auto bucket = static_cast<int64_t>(buckets.data<float>()[distance_index(ahead, buckets.size(0))]);
    const int64_t entry = bucket * problem.kv_heads + at / (problem.length * problem.keys);
    if (operands.biases[at].bits != call.inputs[call.inputs.size() - 2].data<BFloat16>()[entry].bits)
      emulation::misuse("a bias is not the table's");
    if (problem.is_backward) narrow(std::exchange(staged.table_gradient[entry], 0.0F), operands.bias_gradients[at]);
  }
}

void run_pass(const Queue& queue, const CudnnProblem& problem, const KernelCall& given, const CudnnOperands& operands) {
  const std::vector<Tensor> tensors = cudnn_tensors(given);
  const int64_t tokens = problem.rows * problem.length;
  const int64_t heads = problem.strides[kLogSums];
  const auto staged = std::make_shared<Staged>(Staged{std::vector<int32_t>(problem.rows * problem.keys),
                                                      std::vector<bool>(tokens), std::vector<float>(tokens * heads)});
  const int64_t first_query =
      given.op_as<AttentionOp>().options.first_query(given.inputs[0].origin[1], problem.length, problem.keys);
  auto* log_sums = tensors[kLogSums].data<float>();
  for (int i = 0; i < count_of(tensors); ++i) {
    if (tensors[i].stride(i == kLogSums ? heads : token_width(tensors[i].type)) != problem.strides.at(i))
      emulation::misuse("a tensor's stride is not the one that cuDNN's graph was built for");
  }
  emulation::enqueue(queue.stream, [=] {
    read_items(problem, operands, first_query, *staged);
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
  if (problem.has_biases && problem.is_backward) {
    staged->table_gradient.resize(call.outputs[3].type.elements());
    call.outputs[3].address = {staged->table_gradient.data()};
    call.addends[3].address = {};
  }
  (problem.is_backward ? tiled_attention_grad : tiled_attention)(queue, call);

  emulation::enqueue(queue.stream, [=] {
    if (problem.has_biases) pass_biases(problem, given, operands, *staged);
    for (int64_t token = 0; token < tokens; ++token) {
      for (int64_t head = 0; head < heads && !problem.is_backward; ++head) {
        log_sum_at(problem, log_sums, problem.documents > 0, token, head) =
            staged->is_live[token] ? log_sum_at(problem, staged->log_sums.data(), false, token, head) : NAN;
      }
    }
    for (int i = 0; i < (problem.is_backward ? 3 : 1); ++i) {
      const Tensor& output = given.outputs[i];
      const int64_t width = token_width(output.type);
      for (int64_t token = 0; token < output.size(0) * output.size(1); ++token) {
        if (i == 0 ? !staged->is_live[token] : staged->segments[token] == 0)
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
