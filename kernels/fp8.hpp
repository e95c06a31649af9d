#pragma once

// How both devices' kernels see matrices in fp8.

#include "base/half.hpp"
#include "graph/ops/fp8.hpp"
#include "runtime/device.hpp"
#include "target/target.hpp"

namespace weft {

/// The orders in which cuBLASLt takes scales. Each is a word for a run of a row, or for a block.
enum class ScaleLayout : uint8_t {
  kRuns,  ///< Hopper's two, in fp32, which a CPU has too
  kBlocks,
  kMicroscales,  ///< Blackwell's: an exponent for each 32 values, in tiles of 128 rows
};

inline ScaleLayout scale_layout(Fp8Scales scales, double capability = kHopper) {
  constexpr double kBlackwell = 10;
  if (capability >= kBlackwell) return ScaleLayout::kMicroscales;
  return scales == Fp8Scales::kRuns ? ScaleLayout::kRuns : ScaleLayout::kBlocks;
}

/// A rounded matrix. An absent one has no values.
struct Fp8Matrix {
  Fp8Matrix() = default;
  Fp8Matrix(const Tensor& own_values, const Tensor& own_scales, ScaleLayout own_layout)
      : values(own_values.data<uint8_t>()),
        scales(own_scales.data<uint32_t>()),
        rows(own_values.size(0)),
        runs(own_values.size(1) / kFp8Run),
        layout(own_layout) {}

  [[nodiscard]] WEFT_PORTABLE uint8_t* run_at(int64_t row, int64_t run) const {
    return values + (row * runs + run) * kFp8Run;
  }

  [[nodiscard]] WEFT_PORTABLE uint32_t& scale_at(int64_t row, int64_t run) const {
    if (layout == ScaleLayout::kRuns) return scales[run * rows + row];
    if (layout == ScaleLayout::kBlocks) return scales[row / kFp8Run * ((runs + 3) / 4 * 4) + run];
    return scales[(row / kFp8Run * runs + run) * kFp8Run + row % 32 * 4 + row % kFp8Run / 32];
  }

  /// For every row of a tile of 128, whether the matrix has it or not.
  WEFT_PORTABLE void set_scale(int64_t row, int64_t run, uint32_t exponent) const {
    if (layout == ScaleLayout::kMicroscales) {
      scale_at(row, run) = row < rows ? exponent * 0x01010101U : 0;
    } else if (layout == ScaleLayout::kRuns ? row < rows : row % kFp8Run == 0) {
      scale_at(row, run) = exponent << 23;
    }
  }

  uint8_t* values = nullptr;
  uint32_t* scales = nullptr;
  int64_t rows = 0, runs = 0;
  ScaleLayout layout = ScaleLayout::kRuns;
};

/// What a Quantize writes: the matrix, and its transpose.
inline std::array<Fp8Matrix, 2> rounded_outputs(const KernelCall& call, double capability = kHopper) {
  const auto& op = call.op_as<Quantize>();
  const ScaleLayout layout = scale_layout(op.scales, capability);
  return {op.straight ? Fp8Matrix(call.outputs[0], call.outputs[1], layout) : Fp8Matrix(),
          op.transposed ? Fp8Matrix(call.outputs.end()[-2], call.outputs.back(), layout) : Fp8Matrix()};
}

/// An element of a packed chunk.
WEFT_PORTABLE float unpacked(const uint8_t* chunk, int64_t element) {
  const uint8_t* run = chunk + element / kFp8Run * kPackedRunBytes;
  return from_fp8(run[element % kFp8Run]) * *reinterpret_cast<const float*>(run + kFp8Run);
}

}  // namespace weft
