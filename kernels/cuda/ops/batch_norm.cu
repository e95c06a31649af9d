#include "kernels/batch_norm.hpp"
#include "kernels/cuda/thread.cuh"

namespace weft::cuda {
namespace {

template <class T>
struct BatchNormOperands {
  const T *x, *weight, *bias;
  const float* statistics;
  const T *residual = nullptr, *incoming = nullptr, *y = nullptr;
  T *out = nullptr, *of_residual = nullptr;
};

/// Some channels of one group.
template <class T, int N>
struct Channels {
  __device__ Channels(const NormGroups& groups, const BatchNormOperands<T>& op, int64_t group, int64_t channel)
      : means(load<N>(op.statistics + groups.statistics_of(group) + channel)),
        scales(load<N>(op.statistics + groups.statistics_of(group) + groups.channels + channel)),
        weights(load<N>(op.weight + channel)),
        biases(load<N>(op.bias + channel)) {}

  [[nodiscard]] __device__ Pack<N> normed(const T* x) const {
    Pack<N> values = load<N>(x);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = (values[i] - means[i]) * scales[i];
    return values;
  }

  /// The incoming gradient, where the rectifier lets it through.
  [[nodiscard]] __device__ Pack<N> passed(const BatchNormOperands<T>& op, int64_t at, const Pack<N>& own,
                                          bool rectifies) const {
    Pack<N> gradients = load<N>(op.incoming + at);
    const Pack<N> outputs = load_if_present<N>(op.y, at);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (rectifies && (op.y != nullptr ? outputs[i] : fmaf(own[i], weights[i], biases[i])) <= 0) gradients[i] = 0;
    }
    return gradients;
  }

  Pack<N> means, scales, weights, biases;
};

/// A thread takes some channels of one part of a group's pixels.
template <class T, int N, bool IsGradient>
__global__ void sum_pixels_kernel(NormGroups groups, BatchNormOperands<T> op) {
  const int64_t channel = thread_index() * N % groups.channels;
  const int64_t part = thread_index() * N / groups.channels % groups.parts;
  const int64_t group = thread_index() * N / groups.channels / groups.parts;
  if (group >= groups.count) return;
  const int64_t start = group * groups.pixels * groups.channels + channel;
  Pack<N> sums{};
  Pack<N> products{};
  const auto add_up = [&](const auto& terms_at) {
#pragma unroll 4
    for (int64_t pixel = part; pixel < groups.pixels; pixel += groups.parts) {
      Pack<N> other;
      const Pack<N> term = terms_at(start + pixel * groups.channels, other);
      sums += term;
#pragma unroll
      for (int i = 0; i < N; ++i) products[i] += term[i] * other[i];
    }
  };
  if constexpr (IsGradient) {
    const Channels<T, N> own(groups, op, group, channel);
    add_up([&](int64_t at, Pack<N>& normed) {
      return own.passed(op, at, normed = own.normed(op.x + at), groups.rectifies);
    });
  } else {
    const Pack<N> first = load<N>(op.x + start);
    add_up([&](int64_t at, Pack<N>& offsets) {
      offsets = load<N>(op.x + at);
#pragma unroll
      for (int i = 0; i < N; ++i) offsets[i] -= first[i];
      return offsets;
    });
  }
  store(sums, groups.sums_of(group, part) + channel);
  store(products, groups.sums_of(group, part) + groups.channels + channel);
}

template <class T>
__global__ void statistics_kernel(NormGroups groups, GroupStatistics statistics, const T* x) {
  if (thread_index() >= statistics.all_channels) return;
  statistics.start_total(thread_index());
  const int64_t channel = thread_index() - statistics.first_channel;
  for (int64_t group = 0; group < groups.count && channel >= 0 && channel < groups.channels; ++group)
    statistics.finish(groups, group, channel, load<1>(x + group * groups.pixels * groups.channels + channel)[0]);
}

__global__ void gradient_sums_kernel(NormGroups groups, GroupGradients gradients) {
  for (int64_t group = 0; group < groups.count && thread_index() < groups.channels; ++group)
    gradients.finish(groups, group, thread_index());
}

template <class T, int N, bool IsGradient>
__global__ void apply_kernel(NormGroups groups, BatchNormOperands<T> op) {
  const int64_t at = thread_index() * N;
  const int64_t channel = at % groups.channels;
  const int64_t group = at / (groups.pixels * groups.channels);
  if (group >= groups.count) return;
  const Channels<T, N> own(groups, op, group, channel);
  Pack<N> values = own.normed(op.x + at);
  if constexpr (IsGradient) {
    const Pack<N> gradients = own.passed(op, at, values, groups.rectifies);
    const Pack<N> means = load<N>(groups.sums_of(group, groups.parts) + channel);
    const Pack<N> alongs = load<N>(groups.sums_of(group, groups.parts) + groups.channels + channel);
    if (op.y != nullptr) store(gradients, op.of_residual + at);
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = (gradients[i] - means[i] - values[i] * alongs[i]) * own.weights[i] * own.scales[i];
  } else {
    const Pack<N> residuals = load_if_present<N>(op.residual, at);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = fmaf(values[i], own.weights[i], own.biases[i]) + residuals[i];
      if (groups.rectifies && values[i] < 0) values[i] = 0;
    }
  }
  store(values, op.out + at);
}

__global__ void follow_statistic_kernel(float* running, const double* total, int64_t channels, int row,
                                        const double* squares) {
  if (thread_index() < channels) follow_statistic(running, total, channels, row, *squares, thread_index());
}

void batch_norm(const Queue& queue, const KernelCall& call) {
  const BatchNormOptions& options = call.op_as<BatchNorm>().options;
  const NormGroups groups(call, options, {.device = DeviceKind::kCuda});
  const GroupStatistics statistics(call);
  with_packs(call, call.inputs[0].type.dtype, groups.channels, [&]<class T, int N>(PackOf<T, N>) {
    BatchNormOperands<T> op{call.inputs[0].data<T>(), call.inputs[1].data<T>(), call.inputs[2].data<T>(),
                            statistics.statistics};
    op.residual = options.adds ? call.inputs[BatchNorm::kResidual].data<T>() : nullptr;
    op.out = call.outputs[0].data<T>();
    if (!groups.is_running)
      launch_for(queue, sum_pixels_kernel<T, N, false>, groups.count * groups.parts * groups.channels / N, groups, op);
    launch_for(queue, statistics_kernel<T>, statistics.all_channels, groups, statistics, op.x);
    launch_for(queue, apply_kernel<T, N, false>, call.inputs[0].type.elements() / N, groups, op);
  });
}

void batch_norm_grad(const Queue& queue, const KernelCall& call) {
  const NormGroups groups(call, call.op_as<BatchNormGrad>().options, {.device = DeviceKind::kCuda});
  with_packs(call, call.inputs[0].type.dtype, groups.channels, [&]<class T, int N>(PackOf<T, N>) {
    BatchNormOperands<T> op{call.inputs[0].data<T>(), call.inputs[1].data<T>(), call.inputs[2].data<T>(),
                            call.inputs[3].data<float>()};
    op.incoming = call.inputs[4].data<T>();
    op.out = call.outputs[0].data<T>();
    if (call.inputs.size() > 5) {
      op.y = call.inputs[5].data<T>();
      op.of_residual = call.outputs[3].data<T>();
    }
    launch_for(queue, sum_pixels_kernel<T, N, true>, groups.count * groups.parts * groups.channels / N, groups, op);
    launch_for(queue, gradient_sums_kernel, groups.channels, groups, GroupGradients(call));
    launch_for(queue, apply_kernel<T, N, true>, call.inputs[0].type.elements() / N, groups, op);
  });
}

void follow(const Queue& queue, const KernelCall& call) {
  const int64_t channels = call.outputs[0].size(0);
  launch_for(queue, follow_statistic_kernel, channels, call.outputs[0].data<float>(), call.inputs[1].data<double>(),
             channels, call.op_as<FollowStatistic>().row, call.inputs[2].data<double>());
}

}  // namespace

KernelList batch_norm_kernels() {
  return {{BatchNorm::kName, batch_norm}, {BatchNormGrad::kName, batch_norm_grad}, {FollowStatistic::kName, follow}};
}

}  // namespace weft::cuda
