#pragma once

#include <algorithm>
#include <cstdint>

#include "base/tensor_type.hpp"

namespace weft {

enum class DeviceKind : uint8_t { kCpu, kCuda };

/// The most multiprocessors of a GPU that a collective takes while it runs beside the passes.
inline constexpr int kBackgroundMultiprocessors = 16;

/// The compute capability from which cuDNN takes the most.
inline constexpr double kHopper = 9.0;

/// What the compiler knows about a rank's device. It is plain data, so that a job can be compiled anywhere.
struct Target {
  int threads = 1;
  DeviceKind device = DeviceKind::kCpu;
  bool deterministic = false;  ///< forbids kernels whose order of sums varies, which only GPUs have
  bool cudnn = true;
  /// Whether ranks repeat one another's products. They must then all take the same kernel, and none may choose by time.
  bool repeats_products = false;

  [[nodiscard]] bool is_gpu() const { return device == DeviceKind::kCuda; }

  /// How many partial sums a kernel keeps while it adds up `rows` rows of `width` elements.
  /// On a GPU they occupy about 130,000 threads, whatever the card, so that the order of sums is the program's own.
  [[nodiscard]] int64_t partial_sums(int64_t rows, int64_t width) const {
    return is_gpu() ? std::min(ceil_div(rows, 4), std::max<int64_t>(32, (int64_t{1} << 20) / width))
                    : std::min<int64_t>(threads, rows);
  }

  /// Into how many parts batch normalisation cuts the pixels of a group, to sum them.
  [[nodiscard]] int64_t batch_norm_parts(int64_t pixels) const {
    return std::min<int64_t>(ceil_div(pixels, 32), is_gpu() ? 256 : threads);
  }
};

}  // namespace weft
