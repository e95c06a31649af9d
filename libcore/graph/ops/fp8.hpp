#pragma once

// The instructions that stand for a product in fp8. Only the compiler makes them, so they have no gradients.

#include <optional>

#include "base/fp8.hpp"
#include "base/lists.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/product.hpp"

namespace weft {

/// What shares a scale.
enum class Fp8Scales : uint8_t {
  kRuns,    ///< 128 values of a row
  kBlocks,  ///< the same of 128 rows, so that a weight and its transpose are rounded alike
};

/// A run of a packed chunk is its values, and then its scale in fp32.
inline constexpr int64_t kPackedRunBytes = kFp8Run + 4;

/// Where a matrix lies in a packed chunk, in elements.
struct PackedMatrix {
  int64_t first, rows, columns, stride;
};

/// A flat part of a chunk in bf16 -> the same, packed for a gather.
struct PackFp8 final : NamedOp<PackFp8> {
  static constexpr std::string_view kName = "pack_fp8";

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"n"}, {"p"}, {DType::kFP8}, "n", {{'p', inputs.at(0).elements() / kFp8Run * kPackedRunBytes}}};
  }
};

/// A matrix in bf16 -> (values, scales) of it, of its transpose, or of both in that order.
/// Rows of values are filled with zeros to whole runs. The order of the scales is the device's own.
struct Quantize final : NamedOp<Quantize> {
  static constexpr std::string_view kName = "quantize";
  Fp8Scales scales;
  bool straight;
  bool transposed;
  std::optional<ActivationKind> activation = {};  ///< then the inputs are that op's, and the matrix is its output
  /// Then they are those of its gradient, and the matrix has that op's outputs side by side.
  bool is_gradient = false;
  std::optional<PackedMatrix> packed = {};  ///< then the input is the chunk that holds the matrix

  Quantize(Fp8Scales own, bool as_it_is, bool turned) : scales(own), straight(as_it_is), transposed(turned) {}

  [[nodiscard]] Shape matrix(const Shape& input, size_t inputs) const {
    if (packed) return {packed->rows, packed->columns};
    return {input.at(0), input.at(1) * (is_gradient && inputs > 2 ? 2 : 1)};
  }

  /// Of one of the pairs of outputs, for a matrix with that many rows and columns.
  static std::array<TensorType, 2> rounded_types(int64_t rows, int64_t columns) {
    return {TensorType{DType::kFP8, {rows, round_up(columns, kFp8Run)}},
            TensorType{DType::kF32, {round_up(rows, kFp8Run) * ceil_div(columns, kFp8Run)}}};
  }

  [[nodiscard]] std::string attributes() const override {
    return (activation ? to_string(*activation) + (is_gradient ? "'s gradient, " : ", ") : "") +
           (scales == Fp8Scales::kRuns ? "runs" : "blocks") +
           (transposed ? (straight ? ", both ways" : ", transposed") : "");
  }

  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return operand < count_of(inputs) && width == inputs[operand].shape.back();
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const Shape shape = matrix(inputs.at(0).shape, inputs.size());
    Signature signature{std::vector<std::string>(inputs.size(), packed ? "n" : "ri"), {}, {}};
    const auto add = [&](int64_t rows, int64_t columns, const std::string& factors) {
      const auto [values, own_scales] = rounded_types(rows, columns);
      signature.outputs.insert(signature.outputs.end(), {factors.substr(0, 2), factors.substr(2)});
      signature.dtypes.insert(signature.dtypes.end(), {values.dtype, own_scales.dtype});
      signature.sizes.insert({{factors[0], rows}, {factors[1], values.shape[1]}, {factors[2], own_scales.shape[0]}});
    };
    if (straight) add(shape.at(0), shape.at(1), "rks");
    if (transposed) add(shape.at(1), shape.at(0), "clt");
    return signature;
  }

  [[nodiscard]] double traffic(const Types& inputs, const Types& outputs, bool has_addend) const override {
    return Op::traffic(packed ? Types{{DType::kFP8, matrix({}, 1)}} : inputs, outputs, has_addend);
  }
};

/// (lhs [m, k], rhs [n, k][, bias], lhs's scales, rhs's scales) -> [m, n], summed in fp32. lhs has scales for runs.
struct Fp8Product final : NamedOp<Fp8Product> {
  static constexpr std::string_view kName = "fp8_product";
  Product plain{"mk", "nk", "mn"};  ///< what it computes from the scaled values
  Fp8Scales rhs_scales;
  DType dtype;  ///< of the output

  Fp8Product(Fp8Scales scales, DType output) : rhs_scales(scales), dtype(output) {}

  [[nodiscard]] static bool has_bias(size_t inputs) { return inputs > 4; }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] bool multiplies_matrices() const override { return true; }

  [[nodiscard]] double flops(const Types& inputs, const Types& outputs) const override {
    return plain.flops(inputs, outputs);
  }

  [[nodiscard]] bool takes_pitch(const Types& inputs, int operand, int64_t width) const override {
    return operand == count_of(inputs) && width == inputs[1].shape[0];
  }

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    Signature signature{{"mk", "nk", "s", "t"}, {"mn"}, {dtype}};
    if (has_bias(inputs.size())) signature.inputs.insert(signature.inputs.begin() + 2, "n");
    return signature;
  }
};

}  // namespace weft
