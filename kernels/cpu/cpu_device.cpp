#include "kernels/cpu/cpu_device.hpp"

#include <hwy/targets.h>
#include <malloc.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "kernels/cpu/bf16_product.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft {
namespace {

cpu::KernelList all_kernels() {
  cpu::KernelList all;
#define WEFT_EACH(file) std::ranges::copy(cpu::file##_kernels(), std::back_inserter(all));
#include "cpu_ops.inc"
#undef WEFT_EACH
  return all;
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
    // oneDNN and MPI allocate buffers inside their calls. Kept in the heap, those are not faulted in again each time.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 128 << 20);
  }

  [[nodiscard]] std::string description() const override {
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    const int64_t best = targets & -targets;
    return fmt::format("cpu ({}), {} a rank", best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best),
                       counted(threads_, "thread"));
  }

  Memory allocate(int64_t bytes) override {
    const size_t length = std::max<int64_t>(bytes, 1);
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fail("cannot allocate {}: {}", format_bytes(bytes), last_system_error());
    madvise(start, length, MADV_HUGEPAGE);  // only advice, which a kernel without huge pages declines
    return {start, [length](void* mapped) { munmap(mapped, length); }};
  }

  Memory allocate_host(int64_t bytes) override { return allocate(bytes); }

  Kernel prepare(const KernelCall& call) override {
    const auto entry = std::ranges::find(kernels_, call.op->name(), &cpu::KernelEntry::op);
    if (entry == kernels_.end()) fail("the CPU has no kernel for {}", call.op->name());
    return entry->prepare != nullptr ? entry->prepare(call, bf16_products_) : entry->run;
  }

  void upload(Stream /*stream*/, DeviceAddress to, std::span<const std::byte> from) override {
    std::ranges::copy(from, static_cast<std::byte*>(to.raw));
  }
  void download(Stream /*stream*/, std::span<std::byte> to, DeviceAddress from) override {
    std::copy_n(static_cast<const std::byte*>(from.raw), to.size(), to.begin());
  }
  void copy(Stream /*stream*/, DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    std::memcpy(to.raw, from.raw, bytes);
  }
  void fill_zero(Stream /*stream*/, DeviceAddress at, int64_t bytes) override {
    cpu::parallel_runs(bytes, [&](int64_t first, int64_t count) { std::memset((at + first).raw, 0, count); });
  }

  Event create_event(bool /*is_timed*/) override {
    return {new Clock::time_point(), [](void* time) { delete static_cast<Clock::time_point*>(time); }};
  }
  void record(const Event& event, Stream /*stream*/) override { time_of(event) = Clock::now(); }
  void wait(Stream /*stream*/, const Event& /*event*/) override {}
  void synchronize(Stream /*stream*/) override {}
  bool is_idle(Stream /*stream*/) override { return true; }
  double seconds_between(const Event& first, const Event& second) override {
    return std::chrono::duration<double>(time_of(second) - time_of(first)).count();
  }

 private:
  static Clock::time_point& time_of(const Event& event) { return *static_cast<Clock::time_point*>(event.get()); }
  int threads_;
  cpu::KernelList kernels_ = all_kernels();
  cpu::Bf16Products bf16_products_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

std::vector<std::string_view> cpu_kernel_names() {
  std::vector<std::string_view> names;
  for (const cpu::KernelEntry& entry : all_kernels()) names.push_back(entry.op);
  return names;
}

}  // namespace weft
