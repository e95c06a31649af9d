#include "graph/ops/loss.hpp"
#include "kernels/cuda/thread.cuh"

// A block takes one token's logits.

namespace weft::cuda {
namespace {

struct Classes {
  Classes(const Tensor& logits, int64_t vocabulary)
      : first(logits.origin[1]), width(logits.size(1)), real(std::clamp<int64_t>(vocabulary - first, 0, width)) {}

  int64_t first, width;
  int64_t real;  ///< those that are not padding
};

/// Large blocks keep few rows in flight, so that a row is still in the cache when its gradient reads it again.
constexpr int kMostLossThreads = 1024;

dim3 threads_for_row(int64_t packs) { return {threads_for(ceil_div(packs, 4), kMostLossThreads)}; }

/// Every thread of the block gets it.
template <class T, int N>
__device__ float log_sum_exp(const T* row, int64_t count) {
  float peak = -FLT_MAX;  // finite, so that a thread with no classes gives no NaN
  float sum = 0;
#pragma unroll 2
  for (int64_t column = int64_t{threadIdx.x} * N; column < count; column += int64_t{blockDim.x} * N) {
    Pack<N> values = load<N>(row + column);
    const auto real = static_cast<int>(least(N, count - column));
    const float before = peak;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= real) values[i] = -INFINITY;
      peak = fmaxf(peak, values[i]);
    }
    sum *= __expf(before - peak);
#pragma unroll
    for (int i = 0; i < N; ++i) sum += __expf(values[i] - peak);
  }
  const float highest = across_row(peak, Highest{});
  return highest + logf(across_row(sum * __expf(peak - highest), Sum{}));
}

template <class T, int N>
__global__ void __launch_bounds__(kMostLossThreads)
    logit_stats_kernel(const T* logits, const int32_t* targets, Classes classes, float* out) {
  const int64_t token = blockIdx.x;
  const float total = targets[token] == kNoTarget ? 0 : log_sum_exp<T, N>(logits + token * classes.width, classes.real);
  if (threadIdx.x == 0) out[token] = total;
}

__device__ float over_shards(const float* statistics, int64_t shards, int64_t tokens) {
  float peak = -FLT_MAX;
  for (int64_t shard = 0; shard < shards; ++shard) peak = fmaxf(peak, statistics[shard * tokens]);
  float sum = 0;
  for (int64_t shard = 0; shard < shards; ++shard) sum += expf(statistics[shard * tokens] - peak);
  return peak + logf(sum);
}

/// The gradient may lie over the logits, so the target's logit is read before a barrier. The gradient goes
/// through the row backwards, to start with what the sum read last.
template <class T, int N>
__global__ void __launch_bounds__(kMostLossThreads)
    logit_loss_kernel(const T* logits, const int32_t* targets, const float* statistics, int64_t shards, Classes classes,
                      const DeviceScalars* scalars, float weight, const float* token_weights, double* terms,
                      float* losses, T* gradient) {
  const int64_t token = blockIdx.x;
  const T* row = logits + token * classes.width;
  const int64_t real = targets[token] == kNoTarget ? 0 : classes.real;
  const int64_t own = targets[token] - classes.first;
  const bool is_own = own >= 0 && own < real;
  const float total =
      statistics != nullptr ? over_shards(statistics + token, shards, gridDim.x) : log_sum_exp<T, N>(row, real);
  const float loss = is_own ? total - load<1>(row + own)[0] : 0;
  if (threadIdx.x == 0) terms[token] = loss;
  if (threadIdx.x == 0 && losses != nullptr) losses[token] = loss;
  if (gradient == nullptr) return;
  __syncthreads();
  const float scale = scalars->loss_scale * weight * (token_weights != nullptr ? token_weights[token] : 1);
  const float at_target = expm1f(-loss) * scale;
  for (int64_t column = classes.width - (int64_t{threadIdx.x} + 1) * N; column >= 0;
       column -= int64_t{blockDim.x} * N) {
    Pack<N> values = column < real ? load<N>(row + column) : Pack<N>{};
    const auto real_here = static_cast<int>(least(N, real - column));
    const auto own_here = static_cast<int>(is_own ? own - column : kNone);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = i < real_here ? __expf(values[i] - total) * scale : 0;
      if (i == own_here) values[i] = at_target;
    }
    store(values, gradient + token * classes.width + column);
  }
}

/// A classifier has few classes, so here a thread takes a token.
template <class T>
__global__ void logit_hits_kernel(const T* logits, const int32_t* targets, int64_t tokens, Classes classes,
                                  double* hits) {
  const int64_t token = thread_index();
  if (token >= tokens) return;
  const T* row = logits + token * classes.width;
  int64_t best = 0;
  for (int64_t column = 1; targets[token] != kNoTarget && column < classes.real; ++column) {
    if (load<1>(row + column)[0] > load<1>(row + best)[0]) best = column;
  }
  hits[token] = best == targets[token] ? 1 : 0;
}

}  // namespace

void logit_hits(const Queue& queue, const KernelCall& call) {
  const Tensor& logits = call.inputs[0];
  auto* hits = workspace_of<double>(call, logits.size(0));
  with_storage(logits, [&]<class T>(T) {
    launch_for(queue, logit_hits_kernel<T>, logits.size(0), logits.data<T>(), call.inputs[1].data<int32_t>(),
               logits.size(0), Classes(logits, call.op_as<LogitHits>().vocabulary), hits);
  });
  sum_terms(queue, hits, logits.size(0), 1, call.addends[0], call.outputs[0]);
}

void logit_stats(const Queue& queue, const KernelCall& call) {
  const Tensor& logits = call.inputs[0];
  const Classes classes(logits, call.op_as<LogitStats>().vocabulary);
  with_packs(call, logits.type.dtype, classes.width, [&]<class T, int N>(PackOf<T, N>) {
    launch(queue, logit_stats_kernel<T, N>, logits.size(0), threads_for_row(classes.width / N), logits.data<T>(),
           call.inputs[1].data<int32_t>(), classes, call.outputs[0].data<float>());
  });
}

void logit_loss(const Queue& queue, const KernelCall& call) {
  const auto& op = call.op_as<LogitLoss>();
  const Tensor& logits = call.inputs[0];
  const Classes classes(logits, op.vocabulary);
  const Tensor statistics = op.has_statistics(call.inputs.size()) ? call.inputs[2] : Tensor{};
  auto* terms = workspace_of<double>(call, logits.size(0));
  with_packs(call, logits.type.dtype, classes.width, [&]<class T, int N>(PackOf<T, N>) {
    launch(queue, logit_loss_kernel<T, N>, logits.size(0), threads_for_row(classes.width / N), logits.data<T>(),
           call.inputs[1].data<int32_t>(), statistics.data<float>(), statistics.type.elements() / logits.size(0),
           classes, queue.scalars, op.gradient_weight, op.has_weights() ? call.inputs.back().data<float>() : nullptr,
           terms, op.by_token ? call.outputs[0].data<float>() : nullptr,
           op.has_gradient() ? call.outputs[1].data<T>() : nullptr);
  });
  if (!op.by_token) sum_terms(queue, terms, logits.size(0), 1, call.addends[0], call.outputs[0]);
}

KernelList loss_kernels() {
  return {{LogitHits::kName, logit_hits}, {LogitLoss::kName, logit_loss}, {LogitStats::kName, logit_stats}};
}

}  // namespace weft::cuda
