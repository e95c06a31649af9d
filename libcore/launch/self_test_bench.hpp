#pragma once

// What the parts of the self-test share.

#include <cmath>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "base/half.hpp"
#include "base/random.hpp"
#include "launch/self_test.hpp"
#include "target/workspace.hpp"

namespace weft::self_test {

using Floats = std::vector<float>;

/// Zeroed tensors on one device, each in its own allocation.
class Bench {
 public:
  Bench(Device& device, const Target& target) : device_(device), target_(target) {}

  Tensor make(const TensorType& type, const Pitch& pitch = {}) {
    const int64_t bytes = pitch.extent(type.elements()) * size_of(type.dtype);
    return {{memory_.emplace_back(device_.allocate(bytes)).get()}, type, Shape(type.rank()), pitch};
  }

  void put(const Tensor& tensor, int64_t first, std::span<const std::byte> bytes) {
    device_.upload(Stream::kCompute, tensor.address + first * size_of(tensor.type.dtype), bytes);
    device_.synchronize(Stream::kCompute);
  }

  /// Normal draws that depend on the key alone. Here and below, a tensor with a pitch goes by whole rows.
  void draw(const Tensor& tensor, int64_t first, int64_t count, uint64_t key) {
    const int64_t width = tensor.pitch.is_strided() ? tensor.pitch.width : count;
    Floats values(count);
    draw_normals(key, 0, count, values.data());
    std::vector<std::byte> bytes(tensor.pitch.extent(count) * size_of(tensor.type.dtype));
    for (int64_t row = 0; row < count / width; ++row)
      from_floats(tensor.type.dtype, &values[row * width], width,
                  &bytes[row * tensor.stride(width) * size_of(tensor.type.dtype)]);
    put(tensor, place_of(tensor, first), bytes);
  }

  void append(const Tensor& tensor, int64_t first, int64_t count, Floats& values) {
    const int64_t width = tensor.pitch.is_strided() ? tensor.pitch.width : count;
    std::vector<std::byte> bytes(tensor.pitch.extent(count) * size_of(tensor.type.dtype));
    device_.download(Stream::kCompute, bytes, tensor.address + place_of(tensor, first) * size_of(tensor.type.dtype));
    device_.synchronize(Stream::kCompute);
    for (int64_t row = 0; row < count / width; ++row) {
      values.resize(values.size() + width);
      to_floats(tensor.type.dtype, &bytes[row * tensor.stride(width) * size_of(tensor.type.dtype)], width,
                &values[values.size() - width]);
    }
  }

  /// All are prepared before any runs, as in a job.
  void run(std::vector<KernelCall> calls) {
    std::vector<Kernel> kernels;
    for (KernelCall& call : calls) {
      Types types;
      for (const Tensor& input : call.inputs) types.push_back(input.type);
      call.addends.resize(call.outputs.size());
      call.workspace = make({DType::kF32, {ceil_div(workspace_bytes(*call.op, types, target_), 4)}});
      kernels.push_back(device_.prepare(call));
    }
    for (size_t i = 0; i < calls.size(); ++i) kernels[i](calls[i]);
  }

 private:
  static int64_t place_of(const Tensor& tensor, int64_t element) {
    return tensor.pitch.is_strided() ? element / tensor.pitch.width * tensor.pitch.stride : element;
  }

  Device& device_;
  Target target_;
  std::vector<Memory> memory_;
};

inline double dot(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

/// fp32's is tight enough to catch TF32, which errs by about 1e-3.
inline double tolerance_of(DType dtype) { return dtype == DType::kBF16 ? 6e-2 : 1e-4; }

inline std::optional<std::string> disagreement(const std::string& what, const Floats& found, const Floats& expected,
                                               DType dtype) {
  const double typical = std::max(0.1, std::sqrt(dot(expected, expected) / static_cast<double>(expected.size())));
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::abs(found[i] - expected[i]) <= tolerance_of(dtype) * (typical + std::abs(expected[i]))) continue;
    return fmt::format("{} has {:.6g} at element {}, where the CPU has {:.6g}", what, found[i], i, expected[i]);
  }
  return std::nullopt;
}

template <class ConcreteOp, class Visit>
void for_each_use(const PipelineRank& pp_rank, const Visit& visit) {
  for (const InstructionList* list : pp_rank.lists()) {
    for (const Instruction& instruction : *list) {
      const auto* compute = std::get_if<Compute>(&instruction);
      const auto* op = compute != nullptr ? dynamic_cast<const ConcreteOp*>(compute->op.get()) : nullptr;
      if (op != nullptr) visit(*op, *compute);
    }
  }
}

}  // namespace weft::self_test
