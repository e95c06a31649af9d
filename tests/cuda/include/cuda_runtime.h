#pragma once

// A stand-in for the part of the CUDA runtime, and of CUDA C++, that kernels/cuda uses.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

// NOLINTBEGIN(bugprone-reserved-identifier, performance-enum-size): the names and types are CUDA's
#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorNoDevice,
  cudaErrorNotReady,
  cudaErrorNotPermitted,
  cudaErrorStreamCaptureUnsupported,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaStreamNonBlocking = 1, cudaHostAllocDefault = 0, cudaEventDefault = 0, cudaEventDisableTiming = 2 };
using cudaStream_t = struct CUstream_st*;
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal };
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaDeviceProp {
  char name[256];
  struct {
    char bytes[16];
  } uuid;
  int major, minor, multiProcessorCount;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** start, size_t bytes);
cudaError_t cudaFree(void* start);
cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* start);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second);
cudaError_t cudaGetLastError();
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, uint64_t flags);
cudaError_t cudaGraphUpload(cudaGraphExec_t ready, cudaStream_t stream);
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready);

namespace weft::emulation {

struct Place {
  dim3 thread, block, block_size, grid_size;
};
/// The running thread's.
const Place& place();
/// Waits for the block's threads. Returns whether any of them passed true.
bool meet_block(bool flag);
/// Waits for the warp's 32 lanes, and returns what each passed.
const uint64_t* meet_warp(unsigned lanes, uint64_t value);
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread);

}  // namespace weft::emulation

// Not macros, since cudaLaunchConfig_t has members of these names.
inline const dim3& threadIdx = weft::emulation::place().thread;
inline const dim3& blockIdx = weft::emulation::place().block;
inline const dim3& blockDim = weft::emulation::place().block_size;
inline const dim3& gridDim = weft::emulation::place().grid_size;

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's parameters are copied as bytes");
  return weft::emulation::launch(
      *config, [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}

inline void __syncthreads() { weft::emulation::meet_block(false); }
inline int __syncthreads_or(bool flag) { return weft::emulation::meet_block(flag) ? 1 : 0; }

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int flipped) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const uint64_t* all = weft::emulation::meet_warp(lanes, bits);
  std::memcpy(&value, &all[((threadIdx.y * blockDim.x + threadIdx.x) % 32) ^ flipped], sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned lanes, bool flag) {
  const uint64_t* all = weft::emulation::meet_warp(lanes, flag ? 1 : 0);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= static_cast<unsigned>(all[lane]) << lane;
  return bits;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
/// As the hardware does it, with the product rounded first.
#define __expf(x) std::exp2((x) * 1.44269504F)
/// CUDA's gives 0 for a divisor past 2^126.
inline float __fdividef(float a, float b) { return std::abs(b) > 0x1p126F ? 0 : a / b; }
// NOLINTEND(bugprone-reserved-identifier, performance-enum-size)
