#pragma once

#include <functional>
#include <memory>

#include "program/program.hpp"
#include "runtime/device.hpp"
#include "transport/world.hpp"

namespace weft {

using DeviceMaker = std::function<std::unique_ptr<Device>(const Target&)>;

/// Makes the program's device. A GPU must first agree with the CPU on this rank's products and attention. If attention
/// disagrees on any rank, all of them try again without cuDNN; any other disagreement stops the job.
/// All ranks call it together. `notices` gets the outcome.
std::unique_ptr<Device> make_checked_device(const World& world, const Program& program, const DeviceMaker& make,
                                            std::vector<std::string>& notices);

}  // namespace weft
