#include "graph/ops/embedding.hpp"
#include "kernels/cuda/thread.cuh"

// The gradient needs no atomics. Tokens are sorted by their row of the table, and a thread adds up a short run of that
// order, however often an id comes. A row that lies inside the run is the thread's alone. The first and the last may go
// on in other runs, so their sums go to a shorter list, which is summed in the same way.

namespace weft::cuda {
namespace {

/// A key is a row in its high half and a place among the values in its low half. This row sorts last, and is not
/// summed.
constexpr int32_t kNoRow = INT32_MAX;
/// The sorted runs that one pass merges.
constexpr int64_t kMergedRuns = 8;

struct Table {
  int64_t first_row, rows, width;

  /// The id's row in this shard, or kNone.
  [[nodiscard]] __device__ int32_t row_of(int32_t id) const {
    return id >= first_row && id < first_row + rows ? static_cast<int32_t>(id - first_row) : kNone;
  }
};

template <class T, int N>
__global__ void embedding_kernel(const T* values, Table table, const int32_t* ids, int64_t tokens, T* out) {
  const int64_t at = thread_index() * N;
  const int64_t token = at / table.width;
  if (token >= tokens) return;
  const int32_t row = table.row_of(ids[token]);
  store(row == kNone ? Pack<N>{} : load<N>(values + (row - token) * table.width + at), out + at);
}

__device__ int64_t key_of(int32_t row, int64_t place) { return (int64_t{row} << 32) + place; }
__device__ int32_t row_in(int64_t key) { return static_cast<int32_t>(key >> 32); }

__global__ void token_keys_kernel(const int32_t* ids, int64_t tokens, Table table, int64_t frozen, int64_t* keys) {
  const int64_t token = thread_index();
  if (token >= tokens) return;
  const int32_t row = ids[token] == frozen ? kNone : table.row_of(ids[token]);
  keys[token] = key_of(row == kNone ? kNoRow : row, token);
}

/// No two keys are equal, so a key's place is the number of smaller ones, which a bisection of each run finds.
__global__ void merge_keys_kernel(const int64_t* keys, int64_t count, int64_t run, int64_t* merged) {
  const int64_t at = thread_index();
  if (at >= count) return;
  const int64_t key = keys[at];
  const int64_t start = at - at % (run * kMergedRuns);
  int64_t smaller[kMergedRuns] = {};
  for (int64_t step = run; step > 0; step /= 2) {
#pragma unroll
    for (int other = 0; other < kMergedRuns; ++other) {
      const int64_t tried = start + other * run + smaller[other] + step - 1;
      if (smaller[other] < run && tried < count && keys[tried] < key) smaller[other] += step;
    }
  }
  int64_t place = start;
#pragma unroll
  for (const int64_t own : smaller) place += own;
  merged[place] = key;
}

/// Sorted keys, and the rows of values that they name.
template <class T>
struct Terms {
  int64_t* keys;
  T* values;
  int64_t count;
};

/// A thread takes one pack of one run. With a single run nothing is left over.
template <class T, int N>
__global__ void sum_runs_kernel(Terms<T> terms, int64_t width, Terms<float> left, float* gradient) {
  const int64_t run = thread_index() * N / width;
  const int64_t column = thread_index() * N - run * width;
  const int64_t first = run * kEmbeddingRun;
  if (first >= terms.count) return;
  const int64_t end = least(first + kEmbeddingRun, terms.count);
  const auto leave = [&](int64_t place, int32_t row, const Pack<N>& sum) {
    if (column == 0) left.keys[place] = key_of(row, place);
    store(sum, left.values + place * width + column);
  };
  const int32_t first_row = row_in(terms.keys[first]);
  const int32_t last_row = row_in(terms.keys[end - 1]);
  if (left.count > 0 && first_row == last_row) leave(2 * run + 1, last_row, {});
  Pack<N> sum{};
  for (int64_t at = first; at < end; ++at) {
    const int32_t row = row_in(terms.keys[at]);
    if (row != kNoRow) sum += load<N>(terms.values + (terms.keys[at] & UINT32_MAX) * width + column);
    if (at + 1 < end && row_in(terms.keys[at + 1]) == row) continue;
    if (left.count > 0 && (row == first_row || row == last_row)) {
      leave(2 * run + (row == first_row ? 0 : 1), row, sum);
    } else if (row != kNoRow) {
      sum += load<N>(gradient + row * width + column);
      store(sum, gradient + row * width + column);
    }
    sum = {};
  }
}

/// Returns what is left over, whose keys take the `spare` room and whose values start at `room`.
template <class T, int N>
Terms<float> sum_runs(const Queue& queue, const Terms<T>& terms, int64_t* spare, float* room, const Tensor& gradient) {
  const int64_t runs = ceil_div(terms.count, kEmbeddingRun);
  const Terms<float> left{spare, room, runs > 1 ? 2 * runs : 0};
  launch_for(queue, sum_runs_kernel<T, N>, runs * gradient.size(1) / N, terms, gradient.size(1), left,
             gradient.data<float>());
  return left;
}

}  // namespace

void embedding(const Queue& queue, const KernelCall& call) {
  const Tensor& values = call.inputs[0];
  const Table table{values.origin[0], values.size(0), values.size(1)};
  const int64_t tokens = call.inputs[1].type.elements();
  with_packs(call, values.type.dtype, table.width, [&]<class T, int N>(PackOf<T, N>) {
    launch_for(queue, embedding_kernel<T, N>, tokens * table.width / N, values.data<T>(), table,
               call.inputs[1].data<int32_t>(), tokens, call.outputs[0].data<T>());
  });
}

void embedding_grad(const Queue& queue, const KernelCall& call) {
  const Tensor& gradient = call.outputs[0];
  const DeviceAddress addend = call.addends[0].address;
  if (addend.raw == nullptr) {
    check(cudaMemsetAsync(gradient.address.raw, 0, gradient.type.bytes(), queue.stream), "clearing a gradient");
  } else if (addend != gradient.address) {
    check(cudaMemcpyAsync(gradient.address.raw, addend.raw, gradient.type.bytes(), cudaMemcpyDeviceToDevice,
                          queue.stream),
          "copying a gradient");
  }
  const Table table{gradient.origin[0], gradient.size(0), gradient.size(1)};
  const int64_t tokens = call.inputs[0].type.elements();
  const int64_t bytes = workspace_bytes(*call.op, {call.inputs[0].type, call.inputs[1].type}, {1, DeviceKind::kCuda});
  auto* keys = reinterpret_cast<int64_t*>(workspace_of<std::byte>(call, bytes));
  int64_t* spare = keys + round_up(tokens, 2);
  auto* room = reinterpret_cast<float*>(spare + round_up(tokens, 2));
  launch_for(queue, token_keys_kernel, tokens, call.inputs[0].data<int32_t>(), tokens, table,
             call.op_as<EmbeddingGrad>().frozen_row, keys);
  for (int64_t run = 1; run < tokens; run *= kMergedRuns) {
    launch_for(queue, merge_keys_kernel, tokens, keys, tokens, run, spare);
    std::swap(keys, spare);
  }
  with_packs(call, call.inputs[1].type.dtype, table.width, [&]<class T, int N>(PackOf<T, N>) {
    Terms<float> left = sum_runs<T, N>(queue, {keys, call.inputs[1].data<T>(), tokens}, spare, room, gradient);
    while (left.count > 0) {
      int64_t* other = left.keys == keys ? spare : keys;
      left = sum_runs<float, N>(queue, left, other, left.values + left.count * table.width, gradient);
    }
  });
}

KernelList embedding_kernels() { return {{Embedding::kName, embedding}, {EmbeddingGrad::kName, embedding_grad}}; }

}  // namespace weft::cuda
