#include "launch/peak.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "graph/ops/product.hpp"
#include "target/workspace.hpp"

namespace weft {
namespace {

struct DataSheet {
  std::string_view name;  ///< a part of what CUDA calls it
  double bf16, fp32;      ///< dense, and fp32 without tensor cores
};

constexpr std::array kDataSheets{DataSheet{"A100", 312e12, 19.5e12}, DataSheet{"H100 80GB HBM3", 989e12, 67e12},
                                 DataSheet{"NVIDIA H200", 989e12, 67e12}};

/// The shortest of a few runs.
double product_seconds(Device& device, const Target& target, DType precision, int64_t side) {
  const TensorType type{precision, {side, side}};
  const auto op = std::make_shared<Product>(MatrixForm{side, side, side, false, true});
  const TensorType workspace{DType::kF32, {ceil_div(workspace_bytes(*op, {type, type}, target), 4)}};
  const Memory memory = device.allocate(3 * type.bytes() + workspace.bytes());
  const auto tensor = [&](int place, const TensorType& own) {
    return Tensor{DeviceAddress{memory.get()} + place * type.bytes(), own, Shape(own.rank())};
  };
  const KernelCall call{op, {tensor(0, type), tensor(1, type)}, {tensor(2, type)}, {{}}, tensor(3, workspace), {}};
  const Kernel kernel = device.prepare(call);
  double least = 1e9;
  for (int run = 0; run < 3; ++run) {
    const Clock::time_point start = Clock::now();
    kernel(call);
    device.synchronize(Stream::kCompute);
    least = std::min(least, seconds_since(start));
  }
  return least;
}

}  // namespace

double peak_flops(Device& device, const Target& target, DType precision, const GpuFacts* gpu) {
  constexpr double kLongEnough = 2e-3;
  for (const DataSheet& sheet : kDataSheets) {
    if (gpu != nullptr && gpu->name.find(sheet.name) != std::string::npos && gpu->name.find("NVL") == std::string::npos)
      return precision == DType::kBF16 ? sheet.bf16 : sheet.fp32;
  }
  double peak = 0;
  for (int64_t side = 256; side <= 8192; side *= 2) {
    const double seconds = product_seconds(device, target, precision, side);
    peak = std::max(peak, 2 * static_cast<double>(side * side * side) / seconds);
    if (seconds > kLongEnough) break;
  }
  return peak;
}

}  // namespace weft
