// A CPU rounds as a GPU does, and then multiplies in bf16. That is no faster than bf16 itself, but it learns the same.

#include "kernels/fp8.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

using Run = std::array<float, kFp8Run>;
using Tile = std::array<Run, kFp8Run>;

/// As bf16's bits, in which a NaN is the largest of all.
uint32_t largest_in(const Run& run) {
  uint32_t largest = 0;
  for (const float value : run) largest = std::max(largest, same_bits<uint32_t>(value) & 0x7fffffffU);
  return largest >> 16;
}

void round_run(const Run& run, uint32_t exponent, uint8_t* out) {
  const float inverse = fp8_inverse_scale(exponent);
#pragma omp simd
  for (int64_t i = 0; i < kFp8Run; ++i) out[i] = to_fp8(run[i] * inverse);
}

void round_tile(const Tile& tile, Fp8Scales scales, const Fp8Matrix& out, int64_t first_row, int64_t run) {
  std::array<uint32_t, kFp8Run> largest{};
  std::ranges::transform(tile, largest.begin(), largest_in);
  if (scales == Fp8Scales::kBlocks) largest.fill(std::ranges::max(largest));
  for (int64_t i = 0; i < std::min(kFp8Run, out.rows - first_row); ++i) {
    out.set_scale(first_row + i, run, fp8_exponent(largest[i]));
    round_run(tile[i], fp8_exponent(largest[i]), out.run_at(first_row + i, run));
  }
}

/// Writes the matrix of a Quantize that has taken in an activation, or its gradient, into the workspace.
Tensor activated(const KernelCall& call, const Shape& shape) {
  const auto& op = call.op_as<Quantize>();
  const Tensor& x = call.inputs[0];
  Tensor matrix{{workspace_of<BFloat16>(call, product_of(shape))}, {DType::kBF16, shape}, x.origin};
  if (!op.is_gradient) {
    activation({std::make_shared<Activation>(*op.activation), call.inputs, {matrix}, {{}}, {}, {}});
    return matrix;
  }
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < shape[1]; first += x.size(1))
    parts.push_back({{matrix.data<BFloat16>() + first}, x.type, x.origin, {x.size(1), shape[1]}});
  activation_grad({std::make_shared<ActivationGrad>(*op.activation), call.inputs, parts, {{}, {}}, {}, {}});
  return matrix;
}

void quantize(const KernelCall& call) {
  const auto& op = call.op_as<Quantize>();
  const Shape shape = op.matrix(call.inputs[0].type.shape, call.inputs.size());
  const Tensor input = op.activation ? activated(call, shape) : call.inputs[0];
  const std::array<Fp8Matrix, 2> outputs = rounded_outputs(call);
  const int64_t across = ceil_div(shape[1], kFp8Run);
  parallel_rows(ceil_div(shape[0], kFp8Run) * across, kFp8Run * kFp8Run, [&](int64_t index) {
    const int64_t row = index / across * kFp8Run, column = index % across * kFp8Run;
    const int64_t columns = std::min(kFp8Run, shape[1] - column);
    Tile tile{};
    for (int64_t i = 0; i < std::min(kFp8Run, shape[0] - row); ++i) {
      if (op.packed) {
        const int64_t first = op.packed->first + (row + i) * op.packed->stride + column;
        for (int64_t j = 0; j < columns; ++j) tile[i][j] = unpacked(input.data<uint8_t>(), first + j);
      } else {
        to_floats(DType::kBF16, input.data<BFloat16>() + (row + i) * input.stride(shape[1]) + column, columns,
                  tile[i].data());
      }
    }
    if (op.straight) round_tile(tile, op.scales, outputs[0], row, column / kFp8Run);
    if (!op.transposed) return;
    for (int64_t i = 0; i < kFp8Run; ++i) {
      for (int64_t j = 0; j < i; ++j) std::swap(tile[i][j], tile[j][i]);
    }
    round_tile(tile, op.scales, outputs[1], column, row / kFp8Run);
  });
}

void pack_fp8(const KernelCall& call) {
  parallel_rows(call.inputs[0].type.elements() / kFp8Run, kFp8Run, [&](int64_t index) {
    Run run{};
    to_floats(DType::kBF16, call.inputs[0].data<BFloat16>() + index * kFp8Run, kFp8Run, run.data());
    const uint32_t exponent = fp8_exponent(largest_in(run));
    uint8_t* out = call.outputs[0].data<uint8_t>() + index * kPackedRunBytes;
    round_run(run, exponent, out);
    const float scale = fp8_scale(exponent);
    std::memcpy(out + kFp8Run, &scale, sizeof scale);
  });
}

void scale_into(const Fp8Matrix& matrix, BFloat16* out) {
  parallel_rows(matrix.rows * matrix.runs, kFp8Run, [&](int64_t index) {
    const int64_t row = index / matrix.runs, run = index % matrix.runs;
    const auto scale = same_bits<float>(matrix.scale_at(row, run));
    const uint8_t* values = matrix.run_at(row, run);
#pragma omp simd
    for (int64_t i = 0; i < kFp8Run; ++i)
      out[index * kFp8Run + i].bits = static_cast<uint16_t>(same_bits<uint32_t>(from_fp8(values[i]) * scale) >> 16);
  });
}

/// The same product of the scaled operands, which come first in the workspace.
KernelCall in_bf16(const KernelCall& call) {
  KernelCall wide = call;
  wide.op = std::shared_ptr<const Op>(call.op, &call.op_as<Fp8Product>().plain);
  wide.inputs.resize(call.inputs.size() - 2);
  for (Tensor& operand : std::span(wide.inputs).first(2)) {
    operand.type.dtype = DType::kBF16;
    operand.address = {workspace_of<BFloat16>(wide, operand.type.elements())};
    wide.workspace.address = operand.address + operand.type.bytes();
    wide.workspace.type.shape[0] -= operand.type.bytes() / size_of(wide.workspace.type.dtype);
  }
  return wide;
}

Kernel prepare_fp8_product(const KernelCall& call, Bf16Products& bf16_products) {
  return [product = prepare_product(in_bf16(call), bf16_products)](const KernelCall& launch) {
    const KernelCall wide = in_bf16(launch);
    scale_into({launch.inputs[0], launch.inputs.end()[-2], ScaleLayout::kRuns}, wide.inputs[0].data<BFloat16>());
    scale_into({launch.inputs[1], launch.inputs.back(), scale_layout(launch.op_as<Fp8Product>().rhs_scales)},
               wide.inputs[1].data<BFloat16>());
    product(wide);
  };
}

}  // namespace

KernelList fp8_kernels() {
  return {{Quantize::kName, quantize}, {PackFp8::kName, pack_fp8}, {Fp8Product::kName, nullptr, prepare_fp8_product}};
}

}  // namespace weft::cpu
