#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "runtime/device.hpp"

namespace weft {

/// The host's cores as a Device. Its work is done when each call returns. It sets OpenMP's number of threads.
std::unique_ptr<Device> make_cpu_device(int threads);

/// The ops that it has kernels for.
std::vector<std::string_view> cpu_kernel_names();

}  // namespace weft
