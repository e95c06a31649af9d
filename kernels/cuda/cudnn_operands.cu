#include "kernels/cuda/cudnn_graphs.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

struct BatchRows {
  const int32_t* segments;
  int64_t keys;        ///< of a row
  int64_t first, end;  ///< the positions of its queries
  AttentionMask mask;
  int64_t other_queries = 0;  ///< of a row, if they are another sequence's; the positions are then all the keys

  /// In this block's row.
  [[nodiscard]] __device__ int32_t segment(int64_t at) const {
    return at >= 0 && at < keys ? segments[blockIdx.x * keys + at] : 0;
  }
  /// These two are of the document's queries.
  [[nodiscard]] __device__ bool starts_document(int64_t at) const {
    return segment(at) != 0 && (at == first || segment(at) != segment(at - 1));
  }
  [[nodiscard]] __device__ bool ends_document(int64_t at) const {
    return segment(at) != 0 && (at == end - 1 || segment(at) != segment(at + 1));
  }
};

struct Latest {
  __device__ int32_t operator()(int32_t a, int32_t b) const { return a > b ? a : b; }
};

/// A block takes a row. It finds the keys in reach, and counts the documents or else the tokens. Not all of cuDNN's
/// kernels take an empty row, so one of padding passes as one token.
__global__ void count_rows_kernel(BatchRows batch, bool is_packed, const int32_t* rows, Mask mask, uint64_t shard,
                                  CudnnOperands out) {
  int32_t count = 0;
  int32_t begin = 0;
  int32_t after_end = 0;
  for (int64_t at = threadIdx.x; at < batch.keys; at += blockDim.x) {
    if (at >= batch.first && at < batch.end)
      count += (is_packed ? batch.starts_document(at) : batch.segment(at) != 0) ? 1 : 0;
    if (batch.segment(at) == batch.segment(at - 1)) continue;
    if (at <= batch.first) begin = static_cast<int32_t>(at);
    if (at >= batch.end && after_end == 0) after_end = static_cast<int32_t>(batch.keys - at);
  }
  count = across_row(count, Sum{});
  begin = across_row(begin, Latest{});
  after_end = across_row(after_end, Latest{});
  if (threadIdx.x != 0) return;
  const auto end = static_cast<int32_t>(batch.mask.is_causal ? batch.end : batch.keys - after_end);
  const auto earliest = static_cast<int32_t>(batch.mask.window > 0 ? batch.first + 1 - batch.mask.window : 0);
  out.reaches[int64_t{2} * blockIdx.x] = Latest{}(begin, earliest);
  out.reaches[int64_t{2} * blockIdx.x + 1] = end;
  if (is_packed) {
    out.documents_in_rows[blockIdx.x] = count;
  } else {
    const auto last = static_cast<int32_t>(batch.first + count);
    out.lengths[blockIdx.x] = batch.other_queries > 0 ? static_cast<int32_t>(batch.other_queries) : Latest{}(count, 1);
    out.key_lengths[blockIdx.x] = count == 0 ? 1 : (last == batch.end ? end : last);
  }
  if (blockIdx.x != 0) return;
  *out.seed = static_cast<int64_t>(fold(mask.row_key(rows[0]), shard) >> 1);
  *out.offset = 0;
}

/// Consecutive tokens of a tensor.
struct Stretch {
  int64_t first, count;
};

struct DocumentList {
  int64_t room;
  int64_t strides[kCudnnTensors];
  bool are_keys[kCudnnTensors];
  CudnnOperands out;

  __device__ void set(int64_t document, Stretch queries, Stretch keys) const {
    if (document > room) return;
    if (document < room) out.lengths[document] = static_cast<int32_t>(queries.count);
    if (document < room) out.key_lengths[document] = static_cast<int32_t>(keys.count);
#pragma unroll
    for (int tensor = 0; tensor < kCudnnTensors; ++tensor)
      out.starts[tensor * (room + 1) + document] = (are_keys[tensor] ? keys : queries).first * strides[tensor];
  }
};

/// A block takes a row, and a thread a stretch of its queries, whose documents come after those of the rows and threads
/// before. The thread that finds a document's last query lists it.
__global__ void list_documents_kernel(BatchRows batch, DocumentList list) {
  __shared__ int32_t counts[kThreads];
  __shared__ int32_t latest_starts[kThreads];
  const int64_t length = batch.end - batch.first;
  int32_t before = 0;
  int32_t all = 0;
  for (unsigned row = threadIdx.x; row < gridDim.x; row += kThreads) {
    before += row < blockIdx.x ? list.out.documents_in_rows[row] : 0;
    all += list.out.documents_in_rows[row];
  }
  before = across_row(before, Sum{});
  all = across_row(all, Sum{});
  for (int64_t unused = all + thread_index(); unused <= list.room; unused += int64_t{gridDim.x} * kThreads)
    list.set(unused, {gridDim.x * length, 0}, {gridDim.x * batch.keys, 0});

  const int64_t first = batch.first + length * threadIdx.x / kThreads;
  const int64_t end = batch.first + length * (threadIdx.x + 1) / kThreads;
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
    start = Latest{}(latest_starts[other], start);
  }
  for (int64_t at = first; at < end; ++at) {
    if (batch.starts_document(at)) {
      ++before;
      start = static_cast<int32_t>(at);
    }
    if (!batch.ends_document(at)) continue;
    const int64_t first_key = start == batch.first ? list.out.reaches[int64_t{2} * blockIdx.x] : start;
    const int64_t end_key = at + 1 == batch.end ? list.out.reaches[int64_t{2} * blockIdx.x + 1] : at + 1;
    list.set(before - 1, {blockIdx.x * length + start - batch.first, at + 1 - start},
             {blockIdx.x * batch.keys + first_key, end_key - first_key});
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

WEFT_PORTABLE int64_t places_of(const BatchRows& batch) {
  return batch.keys > batch.other_queries ? batch.keys : batch.other_queries;
}

/// Padding's log-sum-exp. cuDNN takes an empty row as one token, which must add nothing to the biases' gradient.
constexpr float kNoWeight = 1e30F;

/// A warp takes a place of a row.
__global__ void finish_outputs_kernel(BatchRows batch, int64_t rows, const int32_t* reaches, PassOutputs out) {
  const int64_t row = warp_index() / places_of(batch);
  const int64_t at = warp_index() % places_of(batch);
  if (row >= rows) return;
  const int64_t token = row * batch.keys + at;
  if (at < batch.keys) {
    const bool is_unseen = batch.segments[token] == 0 || at < reaches[2 * row] || at >= reaches[2 * row + 1];
    out.keys.finish(token, is_unseen);
    out.values.finish(token, is_unseen);
  }
  const int64_t length = batch.other_queries > 0 ? batch.other_queries : batch.end - batch.first;
  if (at < batch.first || at >= batch.first + length) return;
  const bool is_padding = batch.segments[batch.other_queries > 0 ? row * batch.keys : token] == 0;
  const int64_t query = row * length + at - batch.first;
  out.queries.finish(query, is_padding);
  if (!is_padding && out.written_sums == out.wanted_sums) return;
  for (int64_t head = lane_index(); head < out.heads; head += kWarp) {
    out.wanted_sums[(row * out.heads + head) * length + query % length] =
        is_padding ? kNoWeight : out.written_sums[query * out.heads + head];
  }
}

BatchRows rows_of(const KernelCall& call) {
  const AttentionOptions& options = call.op_as<AttentionOp>().options;
  const Tensor& queries = call.inputs[0];
  const int64_t keys = call.inputs[3].size(1);
  if (options.queries == Queries::kOther)
    return {call.inputs[3].data<int32_t>(), keys, 0, keys, options.mask, queries.size(1)};
  const int64_t first = options.first_query(queries.origin[1], queries.size(1), keys);
  return {call.inputs[3].data<int32_t>(), keys, first, first + queries.size(1), options.mask};
}

}  // namespace

void describe_rows(const Queue& queue, const KernelCall& call, const CudnnProblem& problem,
                   const CudnnOperands& operands) {
  const AttentionOptions& options = call.op_as<AttentionOp>().options;
  const Shape& origin = call.inputs[0].origin;
  launch(queue, count_rows_kernel, problem.rows, dim3(kThreads), rows_of(call), problem.documents > 0,
         call.inputs[4].data<int32_t>(), Mask(queue.scalars, options.site, options.dropout),
         fold(mix64(origin[2]), origin[3]), operands);
  if (problem.documents == 0) return;
  DocumentList list{problem.documents, {}, {}, operands};
  for (int tensor = 0; tensor < kCudnnTensors; ++tensor) {
    list.strides[tensor] = problem.strides.at(tensor);
    list.are_keys[tensor] = is_of_keys(tensor);
  }
  launch(queue, list_documents_kernel, problem.rows, dim3(kThreads), rows_of(call), list);
}

void order_by_token(const Queue& queue, const Tensor& log_sums, const Tensor& by_token) {
  launch_for(queue, order_by_token_kernel, log_sums.type.elements(), log_sums.data<float>(), log_sums.type.elements(),
             log_sums.size(1) * log_sums.size(2), log_sums.size(3), by_token.data<float>());
}

void finish_outputs(const Queue& queue, const KernelCall& call, const std::vector<Tensor>& written,
                    const CudnnOperands& operands) {
  const int64_t rows = call.inputs[3].size(0);
  const auto output = [&](int index) {
    const int64_t width = token_width(call.outputs[index].type);
    return TokenOutput{{written[index], width}, {call.outputs[index], width}, width};
  };
  const PassOutputs out = call.op->name() == Attention::kName
                              ? PassOutputs{output(0),
                                            {},
                                            {},
                                            written[1].data<float>(),
                                            call.outputs[1].data<float>(),
                                            call.outputs[1].size(1) * call.outputs[1].size(2)}
                              : PassOutputs{output(0), output(1), output(2)};
  launch_for(queue, finish_outputs_kernel, rows * places_of(rows_of(call)) * kWarp, rows_of(call), rows,
             operands.reaches, out);
}

}  // namespace weft::cuda
