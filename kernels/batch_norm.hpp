#pragma once

// What batch normalisation does once for each channel, on every device. A kernel first sums two values over each part
// of each group's pixels, then calls these, and then goes over the pixels again.

#include <cmath>

#include "base/portable.hpp"
#include "graph/ops/batch_norm.hpp"
#include "kernels/support.hpp"

namespace weft {

struct NormGroups {
  NormGroups(const KernelCall& call, const BatchNormOptions& options, const Target& target)
      : rows(options.group > 0 ? options.group : call.inputs[0].size(0)),
        count(call.inputs[0].size(0) / rows),
        pixels(rows * call.inputs[0].size(1) * call.inputs[0].size(2)),
        channels(call.inputs[0].size(3)),
        parts(target.batch_norm_parts(pixels)),
        is_running(options.group == 0),
        rectifies(options.rectifies),
        sums(workspace_of<float>(call, count * (parts + 1) * 2 * channels)) {}

  /// Two rows of channels. The part after a group's last has the gradient's two means.
  [[nodiscard]] WEFT_PORTABLE float* sums_of(int64_t group, int64_t part) const {
    return sums + (group * (parts + 1) + part) * 2 * channels;
  }
  [[nodiscard]] WEFT_PORTABLE double sum(int64_t group, int64_t which, int64_t channel) const {
    double all = 0;
    for (int64_t part = 0; part < parts; ++part) all += sums_of(group, part)[which * channels + channel];
    return all;
  }
  /// Where a group's means lie in the statistics. Its reciprocal deviations follow.
  [[nodiscard]] WEFT_PORTABLE int64_t statistics_of(int64_t group) const { return group * rows * 2 * channels; }

  int64_t rows, count, pixels, channels, parts;
  bool is_running, rectifies;
  float* sums;
};

/// The sums are of each value less the group's first, which keeps them small, and of the square of that.
struct GroupStatistics {
  explicit GroupStatistics(const KernelCall& call)
      : epsilon(call.op_as<BatchNorm>().options.epsilon),
        first_channel(call.inputs[0].origin[3]),
        all_channels(call.inputs[3].size(0)),
        segments_in_row(call.inputs[5].size(1)),
        running_means(call.inputs[3].data<float>()),
        running_variances(call.inputs[4].data<float>()),
        segments(call.inputs[5].data<int32_t>()),
        statistics(call.outputs[1].data<float>()),
        addend(call.outputs.size() > 2 ? call.addends[2].data<double>() : nullptr),
        total(call.outputs.size() > 2 ? call.outputs[2].data<double>() : nullptr) {}

  /// For one of all channels, before any group.
  WEFT_PORTABLE void start_total(int64_t channel) const {
    for (int64_t at = channel; at < 3 * all_channels && total != nullptr; at += all_channels)
      total[at] = addend != nullptr ? addend[at] : 0;
  }

  WEFT_PORTABLE void finish(const NormGroups& groups, int64_t group, int64_t channel, float first_value) const {
    const int64_t global = first_channel + channel;
    double mean = running_means[global];
    double variance = running_variances[global];
    if (!groups.is_running) {
      const auto count = static_cast<double>(groups.pixels);
      const double offset = groups.sum(group, 0, channel) / count;
      mean = first_value + offset;
      variance = fmax(0.0, groups.sum(group, 1, channel) / count - offset * offset);
      if (segments[group * groups.rows * segments_in_row] != 0) {
        total[global] += mean;
        total[all_channels + global] += variance * count / fmax(1.0, count - 1);
        total[2 * all_channels + global] += 1;
      }
    }
    for (int64_t row = 0; row < groups.rows; ++row) {
      float* own = statistics + groups.statistics_of(group) + row * 2 * groups.channels + channel;
      own[0] = static_cast<float>(mean);
      own[groups.channels] = static_cast<float>(1 / sqrt(variance + epsilon));
    }
  }

  double epsilon;
  int64_t first_channel, all_channels, segments_in_row;
  const float *running_means, *running_variances;
  const int32_t* segments;
  float* statistics;
  const double* addend;
  double* total;
};

/// The sums are of the incoming gradient, and of that times the normalised value.
struct GroupGradients {
  explicit GroupGradients(const KernelCall& call)
      : addends{call.addends[2].data<float>(), call.addends[1].data<float>()},
        outputs{call.outputs[2].data<float>(), call.outputs[1].data<float>()} {}

  /// A channel's groups come in order.
  WEFT_PORTABLE void finish(const NormGroups& groups, int64_t group, int64_t channel) const {
    for (int which = 0; which < 2; ++which) {
      const double sum = groups.sum(group, which, channel);
      const float* before = group > 0 ? outputs[which] : addends[which];
      outputs[which][channel] = static_cast<float>(sum + (before != nullptr ? before[channel] : 0));
      groups.sums_of(group, groups.parts)[which * groups.channels + channel] =
          groups.is_running ? 0 : static_cast<float>(sum / static_cast<double>(groups.pixels));
    }
  }

  const float* addends[2];
  float* outputs[2];
};

WEFT_PORTABLE void follow_statistic(float* running, const double* total, int64_t channels, int row, double squares,
                                    int64_t channel) {
  constexpr double kMomentum = 0.1;
  const double groups = total[2 * channels + channel];
  if (groups == 0 || !(squares < INFINITY)) return;
  running[channel] += static_cast<float>(kMomentum * (total[row * channels + channel] / groups - running[channel]));
}

}  // namespace weft
