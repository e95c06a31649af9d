#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/ops/batch_norm.cpp"
#include "kernels/batch_norm.hpp"

#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

/// Fills each part's two sums with those of terms(span of channels, where the pixel starts, the two sums).
template <class Terms>
void sum_pixels(const NormGroups& groups, int64_t group, const Terms& terms) {
  constexpr int64_t kAtOnce = 8;  // pixels, whose terms add up in registers
  parallel_parts(static_cast<int>(groups.parts), groups.pixels, [&](int64_t begin, int64_t end, int part) HWY_ATTR {
    float* sums = groups.sums_of(group, part);
    std::fill_n(sums, 2 * groups.channels, 0.0F);
    for (int64_t first = begin; first < end; first += kAtOnce) {
      for_each_span(groups.channels, [&](auto span) HWY_ATTR {
        std::array<Vec, 2> own{splat(0), splat(0)};
        for (int64_t pixel = first; pixel < std::min(end, first + kAtOnce); ++pixel)
          terms(span, (group * groups.pixels + pixel) * groups.channels, own);
        span.put(span.get(sums) + own[0], sums);
        span.put(span.get(sums + groups.channels) + own[1], sums + groups.channels);
      });
    }
  });
}

/// Calls body(span of channels, where the pixel starts). It goes back from where each thread's sums ended, since those
/// pixels are still in its cache.
template <class Body>
void for_each_pixel(const NormGroups& groups, int64_t group, const Body& body) {
  parallel_parts(static_cast<int>(groups.parts), groups.pixels, [&](int64_t begin, int64_t end, int /*part*/) HWY_ATTR {
    constexpr int64_t kRunElements = 1 << 15;
    const int64_t run = ceil_div(kRunElements, groups.channels);
    for (; end > begin; end -= run) {
      for (int64_t pixel = std::max(begin, end - run); pixel < end; ++pixel)
        for_each_span(groups.channels,
                      [&](auto span) HWY_ATTR { body(span, (group * groups.pixels + pixel) * groups.channels); });
    }
  });
}

template <class T>
void forward(const KernelCall& call) {
  const BatchNormOptions& options = call.op_as<BatchNorm>().options;
  const NormGroups groups(call, options, {omp_get_max_threads()});
  const GroupStatistics statistics(call);
  const T *x = call.inputs[0].data<T>(), *weight = call.inputs[1].data<T>(), *bias = call.inputs[2].data<T>();
  const T* residual = options.adds ? call.inputs[BatchNorm::kResidual].data<T>() : nullptr;
  T* y = call.outputs[0].data<T>();
  for (int64_t channel = 0; channel < statistics.all_channels; ++channel) statistics.start_total(channel);
  for (int64_t group = 0; group < groups.count; ++group) {
    const T* first = x + group * groups.pixels * groups.channels;
    if (!groups.is_running) {
      sum_pixels(groups, group, [=](auto span, int64_t at, std::array<Vec, 2>& sums) HWY_ATTR {
        const Vec offset = span.get(x + at) - span.get(first);
        sums = {sums[0] + offset, hn::MulAdd(offset, offset, sums[1])};
      });
    }
    for (int64_t channel = 0; channel < groups.channels; ++channel)
      statistics.finish(groups, group, channel, widen(first[channel]));
    const float* means = statistics.statistics + groups.statistics_of(group);
    const float* scales = means + groups.channels;
    for_each_pixel(groups, group, [=, rectifies = options.rectifies](auto span, int64_t at) HWY_ATTR {
      const Vec normed = (span.get(x + at) - span.get(means)) * span.get(scales);
      const Vec value = plus(hn::MulAdd(normed, span.get(weight), span.get(bias)), span, shifted(residual, at));
      span.put(rectifies ? hn::IfThenZeroElse(value < splat(0), value) : value, y + at);
    });
  }
}

/// Without a residual, the sign of y is worked out again, which saves reading it.
template <class T>
void backward(const KernelCall& call) {
  const NormGroups groups(call, call.op_as<BatchNormGrad>().options, {omp_get_max_threads()});
  const GroupGradients gradients(call);
  const T *x = call.inputs[0].data<T>(), *weight = call.inputs[1].data<T>(), *bias = call.inputs[2].data<T>();
  const T* incoming = call.inputs[4].data<T>();
  const T* y = call.inputs.size() > 5 ? call.inputs[5].data<T>() : nullptr;
  T* of_residual = y != nullptr ? call.outputs[3].data<T>() : nullptr;
  T* of_x = call.outputs[0].data<T>();
  for (int64_t group = 0; group < groups.count; ++group) {
    const float* means = call.inputs[3].data<float>() + groups.statistics_of(group);
    const float* scales = means + groups.channels;
    const auto passed = [=, rectifies = groups.rectifies](auto span, int64_t at, Vec normed) HWY_ATTR {
      if (!rectifies) return span.get(incoming + at);
      const Vec value = y != nullptr ? span.get(y + at) : hn::MulAdd(normed, span.get(weight), span.get(bias));
      return hn::IfThenElseZero(value > splat(0), span.get(incoming + at));
    };
    sum_pixels(groups, group, [=](auto span, int64_t at, std::array<Vec, 2>& sums) HWY_ATTR {
      const Vec normed = (span.get(x + at) - span.get(means)) * span.get(scales);
      const Vec gradient = passed(span, at, normed);
      if (y != nullptr) span.put(gradient, of_residual + at);
      sums = {sums[0] + gradient, hn::MulAdd(gradient, normed, sums[1])};
    });
    for (int64_t channel = 0; channel < groups.channels; ++channel) gradients.finish(groups, group, channel);
    const float* mean_gradients = groups.sums_of(group, groups.parts);
    const float* mean_alongs = mean_gradients + groups.channels;
    for_each_pixel(groups, group, [=](auto span, int64_t at) HWY_ATTR {
      const Vec normed = (span.get(x + at) - span.get(means)) * span.get(scales);
      const Vec gradient = y != nullptr ? span.get(of_residual + at) : passed(span, at, normed);
      span.put(
          (gradient - span.get(mean_gradients) - normed * span.get(mean_alongs)) * span.get(weight) * span.get(scales),
          of_x + at);
    });
  }
}

void batch_norm_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) { forward<T>(call); });
}

void batch_norm_grad_kernel(const KernelCall& call) {
  with_storage(call.inputs[0], [&]<class T>(T) { backward<T>(call); });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
WEFT_DISPATCH(batch_norm)
WEFT_DISPATCH(batch_norm_grad)

KernelList batch_norm_kernels() {
  const auto follow = [](const KernelCall& call) {
    const int64_t channels = call.outputs[0].size(0);
    for (int64_t channel = 0; channel < channels; ++channel)
      follow_statistic(call.outputs[0].data<float>(), call.inputs[1].data<double>(), channels,
                       call.op_as<FollowStatistic>().row, *call.inputs[2].data<double>(), channel);
  };
  return {{BatchNorm::kName, batch_norm}, {BatchNormGrad::kName, batch_norm_grad}, {FollowStatistic::kName, follow}};
}
}  // namespace weft::cpu
#endif
