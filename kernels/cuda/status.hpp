#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "base/error.hpp"

namespace weft::cuda {

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess)
    throw HostError(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

/// For destructors. After one failure every later call fails too, and only the first is worth reading.
inline void check_release(bool succeeded, const char* what) noexcept {
  if (!succeeded && std::uncaught_exceptions() == 0) std::fprintf(stderr, "weft: could not release %s\n", what);
}

}  // namespace weft::cuda
