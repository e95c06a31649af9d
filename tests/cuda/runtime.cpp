// The CUDA runtime. A stream's work runs only when the host or another stream waits for it, device memory is poisoned
// for the host, and a range named "step" may neither allocate nor wait.

#include <nvtx3/nvToolsExt.h>
#include <sanitizer/asan_interface.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "tests/cuda/emulation.hpp"

using Clock = std::chrono::steady_clock;

/// One record of an event.
struct Mark {
  bool is_reached = false;
  Clock::time_point time = {};
};

struct CUevent_st {
  bool is_timed;
  std::shared_ptr<Mark> latest = nullptr;
};

/// Its work has the arguments that it was captured with.
struct CUgraph_st {
  std::vector<std::function<bool()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  bool is_urgent;
  std::deque<std::function<bool()>> work = {};
  std::unique_ptr<CUgraph_st> capture = nullptr;
};

namespace weft::emulation {
namespace {

constexpr size_t kCardBytes = size_t{4} << 30;

struct Card {
  std::list<CUstream_st> streams;
  std::map<const char*, size_t> allocations;
  std::vector<std::string> ranges;
  size_t usable_bytes = kCardBytes;
  Clock::duration time_passed = {};
  int launches = 0;  ///< of kernels and of graphs, since the step began
};

Card& card() {
  static Card only;
  return only;
}

bool is_in_step() { return std::ranges::count(card().ranges, "step") > 0; }

size_t free_bytes() {
  size_t left = card().usable_bytes;
  for (const auto& [start, bytes] : card().allocations) left -= bytes;
  return left;
}

std::string allowed_cpus() {
  cpu_set_t mask{};
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return " unknown";
  std::string cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) cpus += CPU_ISSET(cpu, &mask) != 0 ? " " + std::to_string(cpu) : "";
  return cpus;
}

cudaError_t allocate(void** start, size_t bytes, size_t most) {
  if (is_in_step()) return cudaErrorNotPermitted;
  if (bytes > most || posix_memalign(start, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*start, 0xff, bytes);
  return cudaSuccess;
}

bool is_on_card(const void* start, size_t bytes) {
  const auto* first = static_cast<const char*>(start);
  const auto after = card().allocations.upper_bound(first);
  return after != card().allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

/// Runs the stream's first work, and returns whether that ended.
bool advance(CUstream_st& stream) {
  if (stream.work.empty() || !stream.work.front()()) return false;
  stream.work.pop_front();
  return true;
}

/// Other streams run only while this one cannot. Poisoning is slow, so a wait for another rank stays in here.
bool drain(CUstream_st& stream, bool waits = false) {
  for (const auto& [start, bytes] : card().allocations) ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  for (bool moved = true; (moved || waits) && !stream.work.empty();) {
    if (!moved) std::this_thread::yield();
    for (CUstream_st& other : card().streams) {
      while (other.is_urgent && has("early") && advance(other)) continue;
    }
    moved = advance(stream);
    for (CUstream_st& other : card().streams) moved = moved || advance(other);
  }
  for (const auto& [start, bytes] : card().allocations) ASAN_POISON_MEMORY_REGION(start, bytes);
  return stream.work.empty();
}

void finish(CUstream_st& stream) { drain(stream, true); }

void finish_all() {
  for (CUstream_st& stream : card().streams) finish(stream);
}

}  // namespace

bool has(std::string_view word) {
  const char* words = std::getenv("WEFT_EMULATION");
  return words != nullptr && std::string_view(words).find(word) != std::string_view::npos;
}

void trace(const std::string& line) {
  if (has("trace")) std::fprintf(stderr, "trace %d: %s\n", getpid(), line.c_str());
}

void pass_time(double seconds) {
  card().time_passed += std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

void leave_free(size_t bytes) { card().usable_bytes -= free_bytes() - std::min(bytes, free_bytes()); }

void misuse(const char* what) {
  std::fprintf(stderr, "CUDA emulation: %s\n", what);
  std::abort();
}

void enqueue(cudaStream_t stream, std::function<bool()> work) {
  if (stream == nullptr) misuse("work is queued on the default stream");
  if (stream->capture) return stream->capture->work.push_back(std::move(work));
  stream->work.push_back(std::move(work));
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const unsigned threads = config.blockDim.x * config.blockDim.y;
  if (config.gridDim.x == 0 || threads == 0 || threads > 1024) return cudaErrorInvalidConfiguration;
  const CUgraph_st* capture = config.stream->capture.get();
  if (capture != nullptr && !capture->work.empty() && has("no-graphs")) return cudaErrorStreamCaptureUnsupported;
  ++card().launches;
  enqueue(config.stream,
          [config, thread = std::move(thread), is_slow = has("slow") && (is_in_step() || capture != nullptr)] {
            if (is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(5));
            run_grid(config.gridDim, config.blockDim, thread);
            return true;
          });
  return cudaSuccess;
}

}  // namespace weft::emulation

using namespace weft::emulation;

int nvtxRangePushA(const char* name) {
  if (card().ranges.emplace_back(name) == "step") card().launches = 0;
  return 0;
}

int nvtxRangePop() {
  if (card().ranges.back() == "step") trace("a step makes " + std::to_string(card().launches) + " launches");
  card().ranges.pop_back();
  return 0;
}

const char* cudaGetErrorString(cudaError_t status) {
  constexpr std::array kWords{"no error",
                              "invalid argument",
                              "out of memory",
                              "invalid configuration argument",
                              "no device",
                              "device not ready",
                              "not permitted inside a step",
                              "not permitted in a capture"};
  return kWords.at(status);
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  trace(std::string("CUDA starts with ") + (queues != nullptr ? queues : "8") + " queues");
  *count = has("one-gpu") ? 1 : 8;
  return has("no-gpu") ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulated GPU",
                 {{static_cast<char>(device)}},
                 has("ampere") ? 8 : (has("blackwell") ? 10 : 9),
                 0,
                 kMultiprocessors};
  return cudaSuccess;
}

/// An absolute path replaces the folder that it is joined to.
cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int /*device*/) {
  std::snprintf(id, length, "%s", has("local-card") ? "/proc/self/cwd/card" : "FFFF:FF:00.0");
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = has("leftover") ? 1024 : free_bytes();
  *total = kCardBytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned /*flags*/) {
  trace("memory is pinned from CPUs" + allowed_cpus());
  return allocate(start, bytes, kCardBytes);
}

cudaError_t cudaFreeHost(void* start) {
  finish_all();
  std::free(start);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  const cudaError_t status = allocate(start, bytes, free_bytes());
  if (status == cudaSuccess) card().allocations[static_cast<char*>(*start)] = bytes;
  return status;
}

cudaError_t cudaFree(void* start) {
  finish_all();
  if (card().allocations.erase(static_cast<char*>(start)) == 0) return cudaErrorInvalidValue;
  std::free(start);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (is_on_card(to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
      is_on_card(from, bytes) != (kind != cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  enqueue(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream) {
  if (!is_on_card(start, bytes)) return cudaErrorInvalidValue;
  enqueue(stream, [=] { return std::memset(start, value, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  *stream = &card().streams.emplace_back(CUstream_st{priority < 0});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  finish(*stream);
  card().streams.remove_if([&](const CUstream_st& other) { return &other == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  if (is_in_step() && !has("one-gpu")) return cudaErrorNotPermitted;
  finish(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return drain(*stream) ? cudaSuccess : cudaErrorNotReady; }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (event->latest && !has("no-waits")) enqueue(stream, [mark = event->latest] { return mark->is_reached; });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{flags != cudaEventDisableTiming};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  event->latest = std::make_shared<Mark>();
  enqueue(stream, [mark = event->latest] {
    *mark = {true, Clock::now() + card().time_passed};
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  if (!first->is_timed || !second->is_timed || !first->latest || !second->latest) return cudaErrorInvalidValue;
  if (!first->latest->is_reached || !second->latest->is_reached) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(second->latest->time - first->latest->time).count();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (is_in_step() || stream->capture) return cudaErrorNotPermitted;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  return *graph != nullptr ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, uint64_t /*flags*/) {
  trace("a graph is captured");
  *ready = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*ready*/, cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  ++card().launches;
  for (const std::function<bool()>& work : ready->work) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}
