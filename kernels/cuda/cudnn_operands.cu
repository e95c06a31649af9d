#include "kernels/cuda/cudnn_graphs.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct BatchRows {
  const int32_t* segments;
  int64_t length;

  /// In this block's row.
  [[nodiscard]] __device__ int32_t segment(int64_t at) const {
    return at >= 0 && at < length ? segments[blockIdx.x * length + at] : 0;
  }
  [[nodiscard]] __device__ bool starts_document(int64_t at) const {
    return segment(at) != 0 && segment(at) != segment(at - 1);
  }
};

/// A block takes a row, and counts its documents or else its tokens. Not all of cuDNN's kernels take an empty row, so
/// one of padding passes as one token.
__global__ void count_rows_kernel(BatchRows batch, bool is_packed, const int32_t* rows, Mask mask, uint64_t shard,
                                  CudnnOperands out) {
  int32_t count = 0;
  for (int64_t at = threadIdx.x; at < batch.length; at += blockDim.x)
    count += (is_packed ? batch.starts_document(at) : batch.segment(at) != 0) ? 1 : 0;
  count = across_row(count, Sum{});
  if (threadIdx.x != 0) return;
  if (is_packed) {
    out.documents_in_rows[blockIdx.x] = count;
  } else {
    out.lengths[blockIdx.x] = count > 0 ? count : 1;
  }
  if (blockIdx.x != 0) return;
  *out.seed = static_cast<int64_t>(fold(mask.row_key(rows[0]), shard) >> 1);
  *out.offset = 0;
}

struct DocumentList {
  int64_t room;
  int64_t strides[kCudnnTensors];
  int32_t* lengths;
  int64_t* starts;

  __device__ void set(int64_t document, int64_t token, int64_t length) const {
    if (document > room) return;
    if (document < room) lengths[document] = static_cast<int32_t>(length);
#pragma unroll
    for (int tensor = 0; tensor < kCudnnTensors; ++tensor)
      starts[tensor * (room + 1) + document] = token * strides[tensor];
  }
};

/// A block takes a row, and a thread a stretch of it, whose documents come after those of the rows and threads before.
/// The thread that finds a document's last token lists it.
__global__ void list_documents_kernel(BatchRows batch, const int32_t* documents_in_rows, DocumentList list) {
  __shared__ int32_t counts[kThreads];
  __shared__ int32_t latest_starts[kThreads];
  int32_t before = 0;
  int32_t all = 0;
  for (unsigned row = threadIdx.x; row < gridDim.x; row += kThreads) {
    before += row < blockIdx.x ? documents_in_rows[row] : 0;
    all += documents_in_rows[row];
  }
  before = across_row(before, Sum{});
  all = across_row(all, Sum{});
  for (int64_t unused = all + thread_index(); unused <= list.room; unused += int64_t{gridDim.x} * kThreads)
    list.set(unused, gridDim.x * batch.length, 0);

  const int64_t first = batch.length * threadIdx.x / kThreads;
  const int64_t end = batch.length * (threadIdx.x + 1) / kThreads;
  int32_t count = 0;
  int32_t start = 0;
  for (int64_t at = first; at < end; ++at) {
    if (!batch.starts_document(at)) continue;
    ++count;
    start = static_cast<int32_t>(at);
  }
  counts[threadIdx.x] = count;
  latest_starts[threadIdx.x] = start;
  __syncthreads();
  start = 0;
  for (unsigned other = 0; other < threadIdx.x; ++other) {
    before += counts[other];
    start = latest_starts[other] > start ? latest_starts[other] : start;
  }
  for (int64_t at = first; at < end; ++at) {
    if (batch.starts_document(at)) {
      ++before;
      start = static_cast<int32_t>(at);
    }
    if (batch.segment(at) != 0 && batch.segment(at) != batch.segment(at + 1))
      list.set(before - 1, blockIdx.x * batch.length + start, at + 1 - start);
  }
}

__global__ void order_by_token_kernel(const float* log_sums, int64_t count, int64_t heads, int64_t length, float* out) {
  const int64_t at = thread_index();
  const int64_t token = at / heads;
  if (at < count) out[at] = log_sums[(token / length * heads + at % heads) * length + token % length];
}

/// An absent output has no width.
struct TokenOutput {
  Matrix<BFloat16> written, wanted;
  int64_t width = 0;

  __device__ void finish(int64_t token, bool is_padding) const {
    constexpr int64_t kPack = 8;
    if (!is_padding && written.data == wanted.data) return;
    for (int64_t column = lane_index() * kPack; column < width; column += kWarp * kPack)
      store(is_padding ? Pack<kPack>{} : load<kPack>(written[token] + column), wanted[token] + column);
  }
};

struct PassOutputs {
  TokenOutput queries, keys, values;
  const float* written_sums = nullptr;  ///< by token, if they are not the wanted ones
  float* wanted_sums = nullptr;
  int64_t heads = 0;
};

/// A warp takes a token.
__global__ void finish_outputs_kernel(const int32_t* segments, int64_t tokens, int64_t length, PassOutputs out) {
  const int64_t token = thread_index() / kWarp;
  if (token >= tokens) return;
  const bool is_padding = segments[token] == 0;
  out.queries.finish(token, is_padding);
  out.keys.finish(token, is_padding);
  out.values.finish(token, is_padding);
  if (!is_padding && out.written_sums == out.wanted_sums) return;
  for (int64_t head = lane_index(); head < out.heads; head += kWarp) {
    out.wanted_sums[(token / length * out.heads + head) * length + token % length] =
        is_padding ? 0 : out.written_sums[token * out.heads + head];
  }
}

}  // namespace

void describe_rows(const Queue& queue, const KernelCall& call, const CudnnProblem& problem,
                   const CudnnOperands& operands) {
  const AttentionOptions& options = call.op_as<AttentionOp>().options;
  const BatchRows batch{call.inputs[3].data<int32_t>(), problem.length};
  const Shape& origin = call.inputs[0].origin;
  launch(queue, count_rows_kernel, problem.rows, dim3(kThreads), batch, problem.documents > 0,
         call.inputs[4].data<int32_t>(), Mask(queue.scalars, options.site, options.dropout),
         fold(mix64(origin[2]), origin[3]), operands);
  if (problem.documents == 0) return;
  DocumentList list{problem.documents, {}, operands.lengths, operands.starts};
  std::copy(problem.strides.begin(), problem.strides.end(), list.strides);
  launch(queue, list_documents_kernel, problem.rows, dim3(kThreads), batch, operands.documents_in_rows, list);
}

void order_by_token(const Queue& queue, const Tensor& log_sums, const Tensor& by_token) {
  launch_for(queue, order_by_token_kernel, log_sums.type.elements(), log_sums.data<float>(), log_sums.type.elements(),
             log_sums.size(1) * log_sums.size(2), log_sums.size(3), by_token.data<float>());
}

void finish_outputs(const Queue& queue, const KernelCall& call, const std::vector<Tensor>& written) {
  const Tensor& segments = call.inputs[3];
  const int64_t tokens = segments.type.elements();
  const auto output = [&](int index) {
    const int64_t width = token_width(call.outputs[index].type);
    return TokenOutput{{written[index], width}, {call.outputs[index], width}, width};
  };
  const PassOutputs out = call.op->name() == Attention::kName ? PassOutputs{output(0),
                                                                            {},
                                                                            {},
                                                                            written[1].data<float>(),
                                                                            call.outputs[1].data<float>(),
                                                                            call.outputs[1].type.elements() / tokens}
                                                              : PassOutputs{output(0), output(1), output(2)};
  launch_for(queue, finish_outputs_kernel, tokens * kWarp, segments.data<int32_t>(), tokens, segments.size(1), out);
}

}  // namespace weft::cuda
