#pragma once

#include <memory>

#include "job/choices.hpp"
#include "runtime/gpu.hpp"

namespace weft {

/// What a lone process writes text on: the first visible GPU, or its cores.
class SamplingDevice {
 public:
  SamplingDevice(DeviceChoice choice, Precision precision, int threads);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] DType precision() const { return precision_; }
  /// The most that an arena may take just now.
  [[nodiscard]] int64_t room() const;

 private:
  std::unique_ptr<Gpu> gpu_;
  Target target_;
  DType precision_;
  std::unique_ptr<Device> device_;
};

}  // namespace weft
