#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/loss.cpp"
#include "graph/ops/loss.hpp"

#include <hwy/foreach_target.h>

#include <cmath>
#include <numeric>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// How many of this shard's classes are not padding.
int64_t real_classes(const Tensor& logits, int64_t vocabulary) {
  return std::clamp<int64_t>(vocabulary - logits.origin[1], 0, logits.size(1));
}

/// Works in runs that stay in the first-level cache, so that the row is read from memory once.
template <class T>
float log_sum_exp(const T* logits, int64_t count) {
  constexpr int64_t kRun = 2048;
  float peak = kMinusInfinity;
  double sum = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const T* run = logits + first;
    const int64_t length = std::min(kRun, count - first);
    Vec peaks = splat(peak);
    for_each_span(length,
                  [&](auto span) HWY_ATTR { peaks = hn::Max(peaks, span.inside_or(span.get(run), kMinusInfinity)); });
    const float raised = hn::GetLane(hn::MaxOfLanes(Floats(), peaks));
    Vec sums = splat(0);
    for_each_span(length,
                  [&](auto span) HWY_ATTR { sums = sums + span.inside_or(exp(span.get(run) - splat(raised)), 0); });
    sum = sum * std::exp(peak - raised) + sum_of(sums);
    peak = raised;
  }
  return static_cast<float>(peak + std::log(sum));
}

void logit_stats_kernel(const KernelCall& call) {
  const Tensor& logits = call.inputs[0];
  const int64_t classes = real_classes(logits, call.op_as<LogitStats>().vocabulary);
  with_storage(logits, [&]<class T>(T) {
    parallel_rows(logits.size(0), logits.size(1), [&](int64_t token) {
      const bool has_target = call.inputs[1].data<int32_t>()[token] != kNoTarget;
      call.outputs[0].data<float>()[token] =
          has_target ? log_sum_exp(logits.data<T>() + token * logits.size(1), classes) : 0;
    });
  });
}

double over_shards(const Tensor& statistics, int64_t token) {
  const auto of_shard = [&](int64_t shard) { return statistics.data<float>()[shard * statistics.size(1) + token]; };
  float peak = kMinusInfinity;
  for (int64_t shard = 0; shard < statistics.size(0); ++shard) peak = std::max(peak, of_shard(shard));
  double sum = 0;
  for (int64_t shard = 0; shard < statistics.size(0); ++shard) sum += std::exp(double{of_shard(shard)} - peak);
  return peak + std::log(sum);
}

/// Returns the token's loss if its target is in this shard, and writes its row of the gradient if one is wanted.
template <class T>
double finish_token(const KernelCall& call, int64_t token) {
  const auto& op = call.op_as<LogitLoss>();
  const Tensor& logits = call.inputs[0];
  const int64_t width = logits.size(1);
  const T* row = logits.data<T>() + token * width;
  const int32_t target = call.inputs[1].data<int32_t>()[token];
  const int64_t classes = target == kNoTarget ? 0 : real_classes(logits, op.vocabulary);
  const int64_t own = target - logits.origin[1];
  const bool is_own = own >= 0 && own < classes;
  const double total =
      op.has_statistics(call.inputs.size()) ? over_shards(call.inputs[2], token) : log_sum_exp(row, classes);
  const double loss = is_own ? total - widen(row[own]) : 0;
  if (!op.has_gradient()) return loss;

  T* gradient = call.outputs[1].data<T>() + token * width;
  const float scale =
      call.scalars.loss_scale * op.gradient_weight * (op.has_weights() ? call.inputs.back().data<float>()[token] : 1);
  for_each_span(classes, [&](auto span) HWY_ATTR {
    span.put(exp(span.get(row) - splat(static_cast<float>(total))) * splat(scale), gradient);
  });
  std::fill(gradient + classes, gradient + width, T{});
  if (is_own) narrow(static_cast<float>(std::expm1(-loss)) * scale, gradient[own]);
  return loss;
}

void logit_loss_kernel(const KernelCall& call) {
  const int64_t tokens = call.inputs[0].size(0);
  auto* losses = workspace_of<double>(call, tokens);
  with_storage(call.inputs[0], [&]<class T>(T) {
    parallel_rows(tokens, call.inputs[0].size(1), [&](int64_t token) { losses[token] = finish_token<T>(call, token); });
  });
  if (call.op_as<LogitLoss>().by_token) {
    std::copy_n(losses, tokens, call.outputs[0].data<float>());
    return;
  }
  const double* before = call.addends[0].data<double>();
  *call.outputs[0].data<double>() = std::accumulate(losses, losses + tokens, before != nullptr ? *before : 0);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(logit_stats)
WEFT_DISPATCH(logit_loss)

void logit_hits(const KernelCall& call) {
  const Tensor& logits = call.inputs[0];
  const double* before = call.addends[0].data<double>();
  double hits = before != nullptr ? *before : 0;
  with_storage(logits, [&]<class T>(T) {
    for (int64_t token = 0; token < logits.size(0); ++token) {
      const int32_t target = call.inputs[1].data<int32_t>()[token];
      if (target == kNoTarget) continue;
      const std::span row(logits.data<T>() + token * logits.size(1), call.op_as<LogitHits>().vocabulary);
      hits += std::ranges::max_element(row, {}, [](T logit) { return widen(logit); }) - row.begin() == target ? 1 : 0;
    }
  });
  *call.outputs[0].data<double>() = hits;
}

KernelList loss_kernels() {
  return {{LogitHits::kName, logit_hits}, {LogitLoss::kName, logit_loss}, {LogitStats::kName, logit_stats}};
}

}  // namespace weft::cpu
#endif
