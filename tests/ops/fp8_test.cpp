// The fp8 instructions, beside rounding and products that are worked out in double precision.
#include "graph/ops/fp8.hpp"

#include <cmath>

#include "runtime/gpu.hpp"
#include "tests/ops/op_runner.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

constexpr int64_t kRows = 132, kColumns = 136, kDepth = 200;

double nearest_e4m3(double value) {
  const double step = std::exp2(std::max(-6.0, std::floor(std::log2(std::abs(value)))) - 3);
  return std::nearbyint(value / step) * step;
}

/// Of a matrix `width` wide, whose runs of 128 share a scale over `sharers` rows.
Numbers rounded(const Numbers& matrix, int64_t width, int64_t sharers) {
  const auto tile_of = [&](int64_t at) { return std::pair(at / width / sharers, at % width / 128); };
  std::map<std::pair<int64_t, int64_t>, double> largest;
  for (int64_t at = 0; at < std::ssize(matrix); ++at)
    largest[tile_of(at)] = std::max(largest[tile_of(at)], std::abs(matrix[at]));
  return tabulate(std::ssize(matrix), [&](int64_t at) {
    if (matrix[at] == 0) return 0.0;
    const double scale = std::exp2(std::ceil(std::log2(largest[tile_of(at)] / 448)));
    return nearest_e4m3(matrix[at] / scale) * scale;
  });
}

Numbers transposed(const Numbers& matrix, int64_t width) {
  const int64_t rows = std::ssize(matrix) / width;
  return tabulate(std::ssize(matrix), [&](int64_t at) { return matrix[at % rows * width + at / rows]; });
}

/// Its rows and columns differ so much in size that some values become denormal, and some zero. One row is all zeros.
Numbers uneven(int64_t rows, int64_t columns) {
  const Numbers draws = random_numbers(rows, rows * columns);
  return tabulate(rows * columns, [&](int64_t at) {
    const int64_t row = at / columns, column = at % columns;
    return row == 5
               ? 0
               : std::ldexp(draws[at], static_cast<int>(row % 9 + column % 11 - 9 * (row / 128) + 4 * (column / 128)));
  });
}

class Fp8 : public ::testing::Test {
 protected:
  void SetUp() override {
    if (tested_target().is_gpu() && open_gpu(0)->facts().capability < kHopper) GTEST_SKIP() << "the card has no fp8";
  }

  std::vector<Tensor> launch(const std::shared_ptr<const Op>& op, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> outputs;
    for (const TensorType& type : output_types(*op, transformed(inputs, &Tensor::type))) outputs.push_back(bytes(type));
    tensors.launch({op, inputs, outputs, std::vector<Tensor>(outputs.size()), {}, {}});
    return outputs;
  }

  std::vector<Tensor> quantize(const Quantize& op, const std::vector<Tensor>& inputs) {
    return launch(std::make_shared<Quantize>(op), inputs);
  }

  Tensor matrix(const Numbers& values, int64_t width) {
    return tensors.make({DType::kBF16, {std::ssize(values) / width, width}}, values);
  }

  /// What a product sees of a rounded matrix, by columns: it is the right operand, and the left one is an identity.
  Numbers seen(const Tensor& values, const Tensor& scales, Fp8Scales kind, int64_t width) {
    const Numbers identity = tabulate(width * width, [&](int64_t at) { return at % (width + 1) == 0; });
    const std::vector<Tensor> lhs = quantize({Fp8Scales::kRuns, true, false}, {matrix(identity, width)});
    return tensors.read(launch(std::make_shared<Fp8Product>(kind, DType::kF32), {lhs[0], values, lhs[1], scales})[0]);
  }

  Tensor bytes(const TensorType& type) {
    Tensor tensor = tensors.make({DType::kF32, {ceil_div(type.bytes(), 4)}});
    return {tensor.address, type, Shape(type.rank())};
  }

  std::unique_ptr<Device> device = make_tested_device();
  Tensors tensors{*device};
};

TEST_F(Fp8, EveryBf16InRangeGoesToTheNearestValueAndBack) {
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const auto value = same_bits<float>(bits << 16);
    if (std::abs(value) <= 448) {
      ASSERT_EQ(from_fp8(to_fp8(value)), nearest_e4m3(value)) << value;
    }
  }
  EXPECT_TRUE(std::isnan(from_fp8(to_fp8(NAN))));
}

TEST_F(Fp8, BothWaysOfAMatrixAreRoundedExactlyAsDefined) {
  const Numbers x = uneven(kColumns, kDepth);
  for (const auto& [scales, sharers] : {std::pair{Fp8Scales::kRuns, 1}, {Fp8Scales::kBlocks, 128}}) {
    for (const int64_t others : {8, 3}) {
      const auto both =
          quantize({scales, true, true}, {tensors.make_columns({DType::kBF16, {kColumns, kDepth}}, x, kDepth, others)});
      EXPECT_TRUE(seen(both[0], both[1], scales, kDepth) == transposed(rounded(x, kDepth, sharers), kDepth));
      EXPECT_TRUE(seen(both[2], both[3], scales, kColumns) ==
                  transposed(rounded(transposed(x, kDepth), kColumns, sharers), kColumns));
    }
  }
}

TEST_F(Fp8, AProductSumsTheRoundedValuesWithItsBiasAndAddend) {
  const Numbers x = uneven(kRows, kDepth), w = uneven(kColumns, kDepth);
  const Numbers bias = tabulate(kColumns, [](int64_t at) { return at << 24; });
  const Numbers addend = tabulate(kRows * kColumns, [](int64_t at) { return at % 7 << 28; });
  const auto lhs = quantize({Fp8Scales::kRuns, true, false}, {matrix(x, kDepth)});
  const auto rhs = quantize({Fp8Scales::kBlocks, false, true}, {matrix(transposed(w, kDepth), kColumns)});
  const Tensor out = tensors.make_columns({DType::kBF16, {kRows, kColumns}}, addend, kColumns, 8);
  tensors.launch({std::make_shared<Fp8Product>(Fp8Scales::kBlocks, DType::kBF16),
                  {lhs[0], rhs[0], tensors.make({DType::kBF16, {kColumns}}, bias), lhs[1], rhs[1]},
                  {out},
                  {out},
                  {},
                  {}});
  const Numbers found = tensors.read(out), a = rounded(x, kDepth, 1), b = rounded(w, kDepth, 128);
  for (int64_t at = 0; at < kRows * kColumns; ++at) {
    const auto term = [&](int64_t k) { return a[at / kColumns * kDepth + k] * b[at % kColumns * kDepth + k]; };
    const double others = bias[at % kColumns] + addend[at];
    ASSERT_NEAR(found[at], sum(kDepth, term) + others,
                (sum(kDepth, [&](int64_t k) { return std::abs(term(k)); }) + others) / 128)
        << at;
  }
}

TEST_F(Fp8, AnActivationIsRoundedAsIfItHadBeenWritten) {
  for (const ActivationKind kind : {ActivationKind::kSilu, ActivationKind::kGeluTanh}) {
    std::vector inputs{matrix(random_numbers(1, kColumns * kDepth), kDepth)};
    if (kind == ActivationKind::kSilu) inputs.push_back(matrix(uneven(kColumns, kDepth), kDepth));
    const Numbers written = tensors.read(launch(std::make_shared<Activation>(kind), inputs)[0]);
    Quantize op(Fp8Scales::kRuns, true, false);
    op.activation = kind;
    const auto own = quantize(op, inputs);
    EXPECT_TRUE(seen(own[0], own[1], op.scales, kDepth) == transposed(rounded(written, kDepth, 1), kDepth));
  }
}

TEST_F(Fp8, AnActivationsGradientsAreRoundedAsIfTheyHadBeenWrittenSideBySide) {
  for (const int64_t terms : {1, 2}) {
    const ActivationKind kind = terms == 2 ? ActivationKind::kSilu : ActivationKind::kGeluTanh;
    std::vector<Tensor> inputs;
    inputs.reserve(terms + 1);
    for (int64_t term = 0; term < terms; ++term) {
      inputs.push_back(
          tensors.make_columns({DType::kBF16, {kColumns, kDepth}}, random_numbers(term, kColumns * kDepth), kDepth, 8));
    }
    inputs.push_back(matrix(uneven(kColumns, kDepth), kDepth));
    const auto parts = transformed(launch(std::make_shared<ActivationGrad>(kind), inputs),
                                   [&](const Tensor& part) { return tensors.read(part); });
    const int64_t width = terms * kDepth;
    const Numbers written = tabulate(
        kColumns * width, [&](int64_t at) { return parts[at % width / kDepth][at / width * kDepth + at % kDepth]; });
    Quantize op(Fp8Scales::kRuns, true, true);
    op.activation = kind;
    op.is_gradient = true;
    const auto both = quantize(op, inputs);
    EXPECT_TRUE(seen(both[0], both[1], op.scales, width) == transposed(rounded(written, width, 1), width));
    EXPECT_TRUE(seen(both[2], both[3], op.scales, kColumns) ==
                transposed(rounded(transposed(written, width), kColumns, 1), kColumns));
  }
}

TEST_F(Fp8, AMatrixIsTakenOutOfAPackedChunk) {
  constexpr int64_t kFirst = 72, kStride = 256;
  const Numbers chunk = uneven(kColumns + 1, kStride), packed = rounded(chunk, 128, 1);
  Quantize op(Fp8Scales::kBlocks, true, false);
  op.packed = {kFirst, kColumns, kDepth, kStride};
  const auto own =
      quantize(op, launch(std::make_shared<PackFp8>(), {tensors.make({DType::kBF16, {std::ssize(chunk)}}, chunk)}));
  const Numbers part =
      tabulate(kColumns * kDepth, [&](int64_t at) { return packed[kFirst + at / kDepth * kStride + at % kDepth]; });
  EXPECT_TRUE(seen(own[0], own[1], op.scales, kDepth) == transposed(rounded(part, kDepth, 128), kDepth));
}

TEST_F(Fp8, AValueThatIsNotFiniteSpoilsItsRowAndNoOther) {
  for (const double bad : {double{INFINITY}, double{NAN}}) {
    Numbers x(64, 1);
    x[3] = bad;
    const auto own = quantize({Fp8Scales::kRuns, true, false}, {matrix(x, 8)});
    const Numbers found = seen(own[0], own[1], Fp8Scales::kRuns, 8);
    for (int64_t at = 0; at < 64; ++at) EXPECT_TRUE(at % 8 == 0 ? std::isnan(found[at]) : found[at] == 1) << at;
  }
}

}  // namespace
}  // namespace weft::test
