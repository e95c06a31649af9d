#include "launch/checked_device.hpp"

#include "base/clock.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "launch/self_test.hpp"

namespace weft {

std::unique_ptr<Device> make_checked_device(const World& world, const Program& program, const DeviceMaker& make,
                                            std::vector<std::string>& notices) {
  Target target = program.target;
  std::unique_ptr<Device> device = make(target);
  if (!target.is_gpu()) return device;

  const auto start = Clock::now();
  const std::unique_ptr<Device> cpu = make_cpu_device(target.threads);
  std::vector<std::string> hosts;
  const auto fault_in = [&](auto compare) -> std::optional<std::string> {
    try {
      world.together([&] {
        if (const auto fault = compare(program.pp_rank_of(world.rank()), target, *device, *cpu))
          throw HostError(*fault);
      });
      return std::nullopt;
    } catch (const SharedFailure& failure) {
      hosts = failure.hosts();
      return failure.what();
    }
  };

  const std::optional<std::string> in_products = fault_in(compare_products);
  std::optional<std::string> fault = in_products ? in_products : fault_in(compare_attention);
  if (fault && !in_products && target.cudnn) {
    notices.push_back(
        fmt::format("the self-test failed with cuDNN: {}; weft's own attention runs instead, and is "
                    "slower. Another version of cuDNN may pass",
                    *fault));
    target.cudnn = false;
    device = make(target);
    fault = fault_in(compare_attention);
  }
  if (fault) {
    throw SharedFailure(fmt::format("the GPU fails its self-test: {}; check the card, its driver and "
                                    "NVIDIA_TF32_OVERRIDE, or set train.device = \"cpu\"",
                                    *fault),
                        kExitFailure, hosts);
  }
  notices.push_back(
      fmt::format("the GPU's products and attention agree with the CPU's (checked in {:.1f}s)", seconds_since(start)));
  return device;
}

}  // namespace weft
