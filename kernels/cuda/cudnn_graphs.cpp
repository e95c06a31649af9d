#include "kernels/cuda/cudnn_graphs.hpp"

#include <cudnn_frontend.h>

#include <unordered_map>

#include "graph/ops/attention.hpp"
#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Handle = std::shared_ptr<cudnnContext>;

/// The ids by which a graph's tensors get their addresses.
enum Uid : uint8_t {
  kFirstTensor = 1,  ///< then one for each CudnnTensor
  kIncoming = kFirstTensor + int{kCudnnTensors},
  kQueryLengths,
  kKeyLengths,
  kScale,
  kSeed,
  kOffset,
  kBiases,
  kBiasGradients,
  kIncomingStarts,
  kFirstStarts,  ///< likewise
};

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN does not start: {}", cudnnGetErrorString(status));
}

void check_graph(fe::error_t status, std::string_view doing) {
  if (status.is_bad()) fail("cuDNN failed while {}: {}", doing, status.get_message());
}

Handle make_handle(cudaStream_t stream) {
  cudnnHandle_t raw = nullptr;
  check_cudnn(cudnnCreate(&raw));
  Handle handle(raw, [](cudnnHandle_t made) { check_release(cudnnDestroy(made) == CUDNN_STATUS_SUCCESS, "cuDNN"); });
  check_cudnn(cudnnSetStream(raw, stream));
  return handle;
}

/// One pass's graph. cuDNN's dimensions are [batch, heads, seq, head_dim], and strides give weft's order.
class AttentionGraph {
 public:
  AttentionGraph(Handle handle, const CudnnProblem& problem) : handle_(std::move(handle)), problem_(problem) {
    graph_.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (problem.is_backward) {
      add_backward();
    } else {
      add_forward();
    }
    build();
  }

  void run(const KernelCall& call, const CudnnOperands& operands) {
    const auto starts_of = [&](int64_t tensor) { return operands.starts + tensor * (problem_.documents + 1); };
    float scale = call.op_as<AttentionOp>().options.scale;
    addresses_[kScale] = &scale;  // passed by value, from the host
    for (int64_t index = 0; const Tensor& tensor : cudnn_tensors(call)) {
      addresses_[kFirstTensor + index] = tensor.address.raw;
      if (is_packed()) addresses_[kFirstStarts + index] = starts_of(index);
      ++index;
    }
    addresses_[kQueryLengths] = operands.lengths;
    addresses_[kKeyLengths] = operands.key_lengths;
    if (problem_.dropout > 0) {
      addresses_[kSeed] = operands.seed;
      addresses_[kOffset] = operands.offset;
    }
    if (problem_.has_biases) addresses_[kBiases] = operands.biases;
    if (problem_.has_biases && problem_.is_backward) addresses_[kBiasGradients] = operands.bias_gradients;
    if (problem_.is_backward) addresses_[kIncoming] = call.inputs[7].address.raw;
    if (problem_.is_backward && is_packed()) addresses_[kIncomingStarts] = starts_of(kOutput);
    check_graph(graph_.execute(handle_.get(), addresses_, operands.workspace), "running attention");
  }

 private:
  [[nodiscard]] int64_t query_heads() const { return problem_.kv_heads * problem_.group; }
  [[nodiscard]] bool is_packed() const { return problem_.documents > 0; }

  /// Gives a tensor the shape and the strides of `like`.
  GraphTensor describe(GraphTensor tensor, CudnnTensor like, int64_t uid, int64_t starts_uid) {
    const int64_t length = is_of_keys(like) ? problem_.keys : problem_.length;
    const int64_t width = like == kLogSums ? 1 : problem_.width;
    const int64_t token = problem_.strides.at(like);
    tensor->set_uid(uid)
        .set_dim({problem_.batch(), is_of_keys(like) ? problem_.kv_heads : query_heads(), length, width})
        .set_stride({length * token, width, token, 1});
    if (like == kLogSums) tensor->set_data_type(fe::DataType_t::FLOAT);
    if (like == kLogSums && !is_packed()) tensor->set_stride({problem_.length * token, problem_.length, 1, 1});
    if (is_packed()) tensor->set_ragged_offset(numbers(starts_uid, problem_.documents + 1, fe::DataType_t::INT64));
    return tensor;
  }

  GraphTensor describe(GraphTensor tensor, CudnnTensor which) {
    return describe(std::move(tensor), which, kFirstTensor + int64_t{which}, kFirstStarts + int64_t{which});
  }

  GraphTensor input(CudnnTensor which) { return describe(graph_.tensor(fe::graph::Tensor_attributes()), which); }

  GraphTensor numbers(int64_t uid, int64_t count, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(uid)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_is_pass_by_value(uid == kScale)
                             .set_data_type(type));
  }

  /// One for each head, which all rows share.
  GraphTensor matrices(int64_t uid) {
    const int64_t scores = problem_.length * problem_.keys;
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(uid)
                             .set_dim({1, query_heads(), problem_.length, problem_.keys})
                             .set_stride({query_heads() * scores, scores, problem_.keys, 1}));
  }

  template <class Attributes>
  Attributes attributes() {
    Attributes common;
    common.set_attn_scale(numbers(kScale, 1, fe::DataType_t::FLOAT))
        .set_causal_mask(problem_.mask.is_causal)
        .set_alibi_mask(problem_.has_alibi)
        .set_padding_mask(true)
        .set_seq_len_q(numbers(kQueryLengths, problem_.batch(), fe::DataType_t::INT32))
        .set_seq_len_kv(numbers(kKeyLengths, problem_.batch(), fe::DataType_t::INT32));
    if (problem_.mask.is_causal && problem_.keys > problem_.length)
      common.set_diagonal_alignment(fe::DiagonalAlignment_t::BOTTOM_RIGHT);
    if (problem_.has_biases) common.set_bias(matrices(kBiases));
    // cuDNN too counts the query itself in the window.
    if (problem_.mask.window > 0) common.set_diagonal_band_left_bound(static_cast<int>(problem_.mask.window));
    if (problem_.dropout > 0) {
      common.set_dropout(problem_.dropout, numbers(kSeed, 1, fe::DataType_t::INT64),
                         numbers(kOffset, 1, fe::DataType_t::INT64));
    }
    return common;
  }

  void add_forward() {
    const auto [output, log_sums] = graph_.sdpa(input(kQueries), input(kKeys), input(kValues),
                                                attributes<fe::graph::SDPA_attributes>().set_generate_stats(true));
    describe(output, kOutput)->set_output(true);
    describe(log_sums, kLogSums)->set_output(true);
  }

  void add_backward() {
    auto own = attributes<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(problem_.deterministic);
    if (problem_.has_biases) own.set_dbias(matrices(kBiasGradients));
    // Without these, the workspace has room for a whole row for each document.
    if (is_packed())
      own.set_max_total_seq_len_q(problem_.rows * problem_.length)
          .set_max_total_seq_len_kv(problem_.rows * problem_.keys);
    const auto [queries, keys, values] = graph_.sdpa_backward(
        input(kQueries), input(kKeys), input(kValues), input(kOutput),
        describe(graph_.tensor(fe::graph::Tensor_attributes()), kOutput, kIncoming, kIncomingStarts), input(kLogSums),
        own);
    describe(queries, kQueryGradient)->set_output(true);
    describe(keys, kKeyGradient)->set_output(true);
    describe(values, kValueGradient)->set_output(true);
  }

  void build() {
    const int64_t budget = problem_.workspace;
    const char* doing = problem_.is_backward ? "planning attention's gradient" : "planning attention";
    check_graph(graph_.validate(), doing);
    check_graph(graph_.build_operation_graph(handle_.get()), doing);
    check_graph(graph_.create_execution_plans({fe::HeurMode_t::A}), doing);
    graph_.deselect_workspace_greater_than(budget);
    check_graph(graph_.check_support(), doing);
    check_graph(graph_.build_plans(), doing);
    int64_t needed = 0;  // the engine's, which was bounded above, and the front end's own
    check_graph(graph_.get_workspace_size(needed), doing);
    if (needed > budget) fail("cuDNN needs {} bytes of workspace, and the plan gives it {}", needed, budget);
  }

  Handle handle_;
  CudnnProblem problem_;
  fe::graph::Graph graph_;
  std::unordered_map<int64_t, void*> addresses_;
};

}  // namespace

CudnnBuilder start_cudnn(const Queue& queue) {
  return [handle = make_handle(queue.stream)](const CudnnProblem& problem) -> CudnnPass {
    return std::bind_front(&AttentionGraph::run, std::make_shared<AttentionGraph>(handle, problem));
  };
}

}  // namespace weft::cuda
