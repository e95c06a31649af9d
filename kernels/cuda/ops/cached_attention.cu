#include <bit>

#include "kernels/cache.hpp"
#include "kernels/cuda/thread.cuh"

// One launch fills the cache, and a second reads it. Both take the texts' lengths from device memory, so that a
// captured pass serves every token.

namespace weft::cuda {
namespace {

/// The keys that a block scores at a time, one a thread.
constexpr int kCacheTile = 128;

template <class T, int N>
__global__ void store_in_cache_kernel(CachedHeads<T> op) {
  const int64_t token = thread_index() * N / (op.key_heads * op.width);
  if (token >= op.tokens || op.slots[token] < 0) return;
  const int64_t column = thread_index() * N - token * op.key_heads * op.width;
  const int64_t place = op.start_of(token, column / op.width) + op.positions[token] * op.width + column % op.width;
  store(load<N>(op.keys + token * op.key_stride + column), op.cached_keys + place);
  store(load<N>(op.values + token * op.value_stride + column), op.cached_values + place);
}

template <int N, class T>
__device__ float cached_score(const T* query, const T* key, int64_t width) {
  float sum = 0;
  for (int64_t channel = 0; channel < width; channel += N) {
    const Pack<N> a = load<N>(query + channel);
    const Pack<N> b = load<N>(key + channel);
#pragma unroll
    for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  }
  return sum;
}

/// A block makes `lanes` packs of one query's output; a head that has more takes `slices` blocks. Its runs of that
/// many threads take a tile's values in turn, and rescale their sums as the highest score rises.
template <class T, int N>
__global__ void __launch_bounds__(kCacheTile) attend_to_cache_kernel(CachedHeads<T> op, int lanes, int slices) {
  __shared__ float weights[kCacheTile];
  __shared__ Pack<N> of_thread[kCacheTile];
  const auto thread = static_cast<int>(threadIdx.x);
  const int64_t query = blockIdx.x / slices;
  const int64_t token = query / (op.key_heads * op.group);
  const int64_t head = query % (op.key_heads * op.group);
  const int64_t channel = (int64_t{blockIdx.x % slices} * lanes + thread % lanes) * N;
  const int64_t start = op.start_of(token, head / op.group);
  const int64_t end = op.end_seen(token);

  float highest = -FLT_MAX;
  float total = 0;
  Pack<N> sums{};
  for (int64_t first = op.first_seen(token); first < end; first += kCacheTile) {
    const auto count = static_cast<int>(least(kCacheTile, end - first));
    const int64_t tile = start + first * op.width;
    float score = -FLT_MAX;
    if (thread < count) {
      score = op.score(cached_score<N>(op.queries + token * op.query_stride + head * op.width,
                                       op.cached_keys + tile + thread * op.width, op.width),
                       token, head, first + thread);
    }
    // Its barriers also keep the last tile's weights until all have read them.
    const float raised = fmaxf(highest, across_row(score, Highest{}));
    const float kept = expf(highest - raised);
    highest = raised;
    weights[thread] = thread < count ? expf(score - highest) : 0;
    total = total * kept + weights[thread];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] *= kept;
    for (int key = thread / lanes; key < count && channel < op.width; key += kCacheTile / lanes) {
      const Pack<N> value = load<N>(op.cached_values + tile + key * op.width + channel);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += weights[key] * value[i];
    }
  }
  total = across_row(total, Sum{});
  of_thread[thread] = sums;
  __syncthreads();
  if (thread >= lanes || channel >= op.width) return;
  for (int other = thread + lanes; other < kCacheTile; other += lanes) sums += of_thread[other];
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = end > 0 ? sums[i] / total : 0;
  store(sums, op.out + query * op.width + channel);
}

}  // namespace

void cached_attention(const Queue& queue, const KernelCall& call) {
  with_packs(call, call.inputs[0].type.dtype, call.inputs[0].size(-1), [&]<class T, int N>(PackOf<T, N>) {
    const CachedHeads<T> op(call);
    const int64_t packs = op.width / N;
    const auto lanes = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(packs, kCacheTile)));
    const auto slices = static_cast<int>(ceil_div(packs, lanes));
    launch_for(queue, store_in_cache_kernel<T, N>, op.tokens * op.key_heads * packs, op);
    launch(queue, attend_to_cache_kernel<T, N>, op.tokens * op.key_heads * op.group * slices, dim3(kCacheTile), op,
           lanes, slices);
  });
}

KernelList cached_attention_kernels() { return {{CachedAttention::kName, cached_attention}}; }

}  // namespace weft::cuda
