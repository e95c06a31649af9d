#include "sample/sampling_device.hpp"

#include "base/error.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "plan/resolved_job.hpp"
#include "runtime/node.hpp"

namespace weft {
namespace {

std::unique_ptr<Gpu> gpu_as_chosen(DeviceChoice choice) {
  if (choice == DeviceChoice::kCpu) return nullptr;
  try {
    return open_gpu(0);
  } catch (const std::exception& error) {
    if (choice == DeviceChoice::kAuto) return nullptr;
    const std::string message = fmt::format(
        "--device cuda needs a GPU, but {}; run on a node whose GPU works, with a weft that was built with CUDA, or "
        "use --device cpu",
        error.what());
    if (exit_status(error) == kExitBadInput) throw InputError(message);
    throw HostError(message);
  }
}

}  // namespace

// Products that were chosen by their times would let one seed give different texts. cuDNN is trusted only after
// weft-train's self-test, and would serve only models that cannot cache.
SamplingDevice::SamplingDevice(DeviceChoice choice, Precision precision, int threads)
    : gpu_(gpu_as_chosen(choice)),
      target_{.threads = threads,
              .device = gpu_ ? DeviceKind::kCuda : DeviceKind::kCpu,
              .deterministic = true,
              .cudnn = false},
      precision_(precision == Precision::kBF16 || (precision == Precision::kAuto && gpu_) ? DType::kBF16 : DType::kF32),
      device_(gpu_ ? gpu_->make_device(target_) : make_cpu_device(threads)) {}

int64_t SamplingDevice::room() const { return default_limit(gpu_ ? gpu_->free_bytes() : read_node_limits().memory); }

}  // namespace weft
