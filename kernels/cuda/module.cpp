// The module's entry: taking a card.

#include <array>
#include <cctype>

#include "base/text.hpp"
#include "kernels/cuda/nccl_transport.hpp"
#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

int count_cards() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    fail("CUDA sees no GPU{}",
         visible != nullptr ? fmt::format(" (CUDA_VISIBLE_DEVICES is {})", excerpt(visible)) : "");
  }
  if (status != cudaSuccess) {
    fail("CUDA {}.{} does not start ({})", CUDART_VERSION / 1000, CUDART_VERSION / 10 % 100,
         cudaGetErrorString(status));
  }
  return count;
}

struct CardMemory {
  size_t free = 0, total = 0;
};

CardMemory current_memory() {
  CardMemory memory;
  check(cudaMemGetInfo(&memory.free, &memory.total), "asking for the GPU's memory");
  return memory;
}

std::string bus_id_of(int index) {
  std::array<char, 32> id{};
  check(cudaDeviceGetPCIBusId(id.data(), count_of(id), index), "looking at a GPU");
  for (char& letter : id) letter = static_cast<char>(std::tolower(letter));
  return id.data();
}

class Card final : public Gpu {
 public:
  explicit Card(int local_rank) {
    const int index = local_rank % count_cards();
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "looking at a GPU");
    if (properties.major < 8) {
      fail("the {} has compute capability {}.{}, and weft needs 8.0 (Ampere) or later", properties.name,
           properties.major, properties.minor);
    }
    check(cudaSetDevice(index), "taking a GPU");
    facts_ = {properties.name,
              std::string(properties.uuid.bytes, sizeof properties.uuid.bytes),
              static_cast<int64_t>(current_memory().total),
              bus_id_of(index),
              properties.major + properties.minor / 10.0,
              properties.multiProcessorCount};
  }

  [[nodiscard]] const GpuFacts& facts() const override { return facts_; }
  [[nodiscard]] int64_t free_bytes() const override { return static_cast<int64_t>(current_memory().free); }

  [[nodiscard]] std::unique_ptr<Device> make_device(const Target& target) const override {
    return make_cuda_device(facts_, target);
  }

  [[nodiscard]] std::unique_ptr<Transport> make_transport([[maybe_unused]] Device& device,
                                                          [[maybe_unused]] Bootstrap bootstrap) const override {
#ifdef WEFT_WITH_NCCL
    return make_nccl_transport(dynamic_cast<CudaDevice&>(device), std::move(bootstrap));
#else
    return nullptr;
#endif
  }

 private:
  GpuFacts facts_;
};

}  // namespace
}  // namespace weft::cuda

extern "C" __attribute__((visibility("default"))) weft::Gpu* weft_open_gpu(const char* version, int local_rank) {
  if (std::string_view(version) != WEFT_VERSION) {
    weft::fail("the CUDA module is from weft {}, and this program from {}", WEFT_VERSION, version);
  }
  return new weft::cuda::Card(local_rank);
}

static_assert(std::is_same_v<decltype(weft_open_gpu), weft::GpuEntry>);
