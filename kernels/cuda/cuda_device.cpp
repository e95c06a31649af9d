#include "kernels/cuda/cuda_device.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "kernels/cuda/attentions.hpp"
#include "kernels/cuda/capture.hpp"
#include "kernels/cuda/grouped.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

KernelList all_kernels() {
  KernelList all;
#define WEFT_EACH(file) std::ranges::copy(file##_kernels(), std::back_inserter(all));
#include "cuda_ops.inc"
#undef WEFT_EACH
  return all;
}

Memory allocate_on_card(int64_t bytes) {
  void* start = nullptr;
  check(cudaMalloc(&start, std::max<int64_t>(bytes, 1)), "allocating " + format_bytes(bytes));
  return {start, [](void* made) { check_release(cudaFree(made) == cudaSuccess, "GPU memory"); }};
}

cudaEvent_t event_of(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

class CurrentDevice final : public CudaDevice {
 public:
  CurrentDevice(const GpuFacts& card, const Target& target)
      : card_(card),
        streams_{make_stream(Stream::kCompute), make_stream(Stream::kCommunication), make_stream(Stream::kChunks),
                 make_stream(Stream::kCopy), make_stream(Stream::kOverlap)},
        scalars_(allocate_on_card(sizeof(DeviceScalars))),
        queue_{streams_[0].get(), static_cast<DeviceScalars*>(scalars_.get()), card.capability},
        products_(*this, queue_, target, card.multiprocessors),
        attentions_(queue_, target, card.capability) {}

  [[nodiscard]] cudaStream_t handle_of(Stream stream) const override {
    return streams_.at(static_cast<size_t>(stream)).get();
  }
  [[nodiscard]] std::string description() const override {
    return fmt::format("cuda ({}, {})", card_.name, format_bytes(card_.total_bytes));
  }
  [[nodiscard]] std::vector<std::string> notices() const override {
    std::vector<std::string> all(attentions_.notices().begin(), attentions_.notices().end());
    all.insert(all.end(), products_.notices().begin(), products_.notices().end());
    all.insert(all.end(), grouped_notices_.begin(), grouped_notices_.end());
    if (!capture_fault_.empty())
      all.push_back("each kernel is launched by itself, which is slower for small microbatches, since " +
                    capture_fault_);
    return all;
  }

  Memory allocate(int64_t bytes) override {
    Memory memory = allocate_on_card(bytes);
    fill_zero(Stream::kCompute, {memory.get()}, bytes);
    synchronize(Stream::kCompute);  // another stream may be the first to use it
    return memory;
  }

  Memory allocate_host(int64_t bytes) override {
    void* start = nullptr;
    check(cudaHostAlloc(&start, std::max<int64_t>(bytes, 1), cudaHostAllocDefault), "pinning " + format_bytes(bytes));
    std::memset(start, 0, bytes);
    return {start, [](void* made) { check_release(cudaFreeHost(made) == cudaSuccess, "pinned memory"); }};
  }

  Kernel prepare(const KernelCall& call) override {
    return [this, name = std::string(call.op->name()), kernel = kernel_for(call)](const KernelCall& launch) {
      const NamedRange range(*this, name.c_str());
      if (!is_capturing_) set_scalars(launch.scalars);
      kernel(launch);
    };
  }

  bool make_room_for_documents(int64_t documents) override { return attentions_.make_room_for_documents(documents); }

  Replay capture(const std::function<void()>& launch) override {
    Replay replay;
    is_capturing_ = true;
    try {
      if (capture_fault_.empty()) {
        replay = [this, graph = capture_graph(queue_.stream, launch)](const StepScalars& scalars) {
          set_scalars(scalars);
          check(cudaGraphLaunch(graph.get(), queue_.stream), "replaying a pass");
        };
      }
    } catch (const Error& error) {
      capture_fault_ = error.what();
    }
    is_capturing_ = false;
    return replay;
  }

  void upload(Stream stream, DeviceAddress to, std::span<const std::byte> from) override {
    check(cudaMemcpyAsync(to.raw, from.data(), from.size(), cudaMemcpyHostToDevice, handle_of(stream)), "uploading");
  }
  void download(Stream stream, std::span<std::byte> to, DeviceAddress from) override {
    check(cudaMemcpyAsync(to.data(), from.raw, to.size(), cudaMemcpyDeviceToHost, handle_of(stream)), "downloading");
  }
  void copy(Stream stream, DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    check(cudaMemcpyAsync(to.raw, from.raw, bytes, cudaMemcpyDeviceToDevice, handle_of(stream)), "copying");
  }
  void fill_zero(Stream stream, DeviceAddress at, int64_t bytes) override {
    check(cudaMemsetAsync(at.raw, 0, bytes, handle_of(stream)), "clearing memory");
  }

  Event create_event(bool is_timed) override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, is_timed ? cudaEventDefault : cudaEventDisableTiming), "making an event");
    return {event, [](void* made) {
              check_release(cudaEventDestroy(static_cast<cudaEvent_t>(made)) == cudaSuccess, "an event");
            }};
  }
  void record(const Event& event, Stream stream) override {
    check(cudaEventRecord(event_of(event), handle_of(stream)), "recording an event");
  }
  void wait(Stream stream, const Event& event) override {
    check(cudaStreamWaitEvent(handle_of(stream), event_of(event), 0), "ordering its streams");
  }
  void synchronize(Stream stream) override { check(cudaStreamSynchronize(handle_of(stream)), "running its work"); }
  bool is_idle(Stream stream) override {
    const cudaError_t status = cudaStreamQuery(handle_of(stream));
    if (status != cudaErrorNotReady) check(status, "running its work");
    return status == cudaSuccess;
  }
  double seconds_between(const Event& first, const Event& second) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, event_of(first), event_of(second)), "timing a kernel");
    return milliseconds / 1e3;
  }

  void signal(int32_t* word, int32_t value) override { queue_signal(handle_of(Stream::kCompute), word, value); }

  // Without a profiler these do nothing, and what they return is a depth and not a status.
  void begin_range(const char* name) override { nvtxRangePushA(name); }
  void end_range() override { nvtxRangePop(); }

 private:
  void set_scalars(const StepScalars& scalars) {
    if (std::exchange(written_scalars_, scalars) != scalars) write_scalars(queue_, scalars);
  }

  Kernel kernel_for(const KernelCall& call) {
    const std::string_view op = call.op->name();
    if (op == "product" || op == "fp8_product") return products_.prepare(call);
    if (op == "convolution") return prepare_convolution(queue_, call, std::bind_front(&Products::prepare, &products_));
    if (op == "grouped_product") return prepare_grouped_product(queue_, call, card_, grouped_notices_);
    if (op == "attention" || op == "attention_grad") return attentions_.prepare(call);
    const auto entry = std::ranges::find(kernels_, op, &KernelEntry::op);
    if (entry == kernels_.end()) fail("the GPU has no kernel for {}", op);
    return std::bind_front(entry->queue, queue_);
  }

  GpuFacts card_;
  std::set<std::string> grouped_notices_;
  std::array<OwnedStream, 5> streams_;
  Memory scalars_;
  std::optional<StepScalars> written_scalars_;
  Queue queue_;
  bool is_capturing_ = false;
  std::string capture_fault_;
  KernelList kernels_ = all_kernels();
  Products products_;
  Attentions attentions_;
};

}  // namespace

/// Communication gets the higher priority, so that a message does not wait behind the blocks of a long kernel.
OwnedStream make_stream(Stream role) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "making a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, role == Stream::kCompute ? lowest : highest),
        "making a stream");
  return {stream, [](cudaStream_t made) { check_release(cudaStreamDestroy(made) == cudaSuccess, "a stream"); }};
}

std::unique_ptr<CudaDevice> make_cuda_device(const GpuFacts& card, const Target& target) {
  return std::make_unique<CurrentDevice>(card, target);
}

}  // namespace weft::cuda
