// Muon's kernels, with sizes that end within a vector.
#include "optimizer/muon.hpp"

#include <cmath>

#include "tests/ops/op_runner.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

template <class Element>
void expect_elements(const Numbers& found, double tolerance, const Element& expected) {
  for (size_t i = 0; i < found.size(); ++i)
    ASSERT_NEAR(found[i], expected(i), tolerance * (1 + std::abs(found[i]))) << i;
}

TEST(MuonKernels, MomentumClipsAndLooksAheadUnlessTheNormIsNotFinite) {
  const auto device = make_tested_device();
  const Numbers before = random_numbers(1, 37);
  const Numbers gradients = random_numbers(2, 37);
  const auto after = [&](size_t i) { return 0.9 * before[i] + 0.1 * gradients[i] / 4; };  // the norm is 8
  for (const double squared_norm : {64.0, std::nan("")}) {
    Tensors tensors(*device);
    const std::vector state{tensors.make({DType::kF32, {37}}, before), tensors.make({DType::kF32, {37}}, gradients)};
    tensors.launch({std::make_shared<MuonMomentum>(OptimizerOptions{.momentum = 0.9, .clip = 2}),
                    {state[0], state[1], tensors.make({DType::kF64, {}}, {squared_norm})},
                    state,
                    {},
                    {},
                    {}});
    if (std::isnan(squared_norm)) {
      EXPECT_EQ(tensors.read(state[0]), before);
      continue;
    }
    expect_elements(tensors.read(state[0]), 1e-6, after);
    expect_elements(tensors.read(state[1]), 1e-6, [&](size_t i) { return 0.1 * gradients[i] / 4 + 0.9 * after(i); });
  }
}

TEST(MuonKernels, NormalizeDividesByTheNormAndLeavesZerosZero) {
  const auto device = make_tested_device();
  for (const auto& [dtype, tolerance] : {std::pair{DType::kF32, 1e-6}, {DType::kBF16, 1e-2}}) {
    for (const auto& [values, squares] : {std::pair{random_numbers(1, 37), 25.0}, {Numbers(37), 0.0}}) {
      Tensors tensors(*device);
      const Tensor out = tensors.make({dtype, {37}});
      tensors.launch({std::make_shared<MuonNormalize>(dtype),
                      {tensors.make({DType::kF32, {37}}, values), tensors.make({DType::kF64, {}}, {squares})},
                      {out},
                      {},
                      {},
                      {}});
      expect_elements(tensors.read(out), tolerance, [given = values](size_t i) { return given[i] / 5; });
    }
  }
}

TEST(MuonKernels, ThePolynomialHasItsConstantOnTheDiagonal) {
  const auto device = make_tested_device();
  constexpr int64_t kSide = 19;
  const Numbers gram = random_numbers(1, kSide * kSide);
  const Numbers square = random_numbers(2, kSide * kSide);
  for (const auto& [dtype, tolerance] : {std::pair{DType::kF32, 1e-5}, {DType::kBF16, 1e-2}}) {
    Tensors tensors(*device);
    const Tensor out = tensors.make({dtype, {kSide, kSide}}, square);
    tensors.launch({std::make_shared<MuonPolynomial>(2), {tensors.make(out.type, gram), out}, {out}, {}, {}, {}});
    expect_elements(tensors.read(out), tolerance, [&](size_t i) {
      return 2 * ((i / kSide == i % kSide ? 3.4445 : 0) - 4.775 * gram[i] + 2.0315 * square[i]);
    });
  }
}

TEST(MuonKernels, AStepDecaysAndMovesUnlessTheNormIsNotFinite) {
  const auto device = make_tested_device();
  const Numbers weights = random_numbers(1, 37);
  const Numbers directions = random_numbers(2, 37);
  for (const double squared_norm : {64.0, std::nan("")}) {
    Tensors tensors(*device);
    const std::vector out{tensors.make({DType::kF32, {37}}, weights), tensors.make({DType::kBF16, {37}}, weights)};
    tensors.launch({std::make_shared<MuonStep>(0.2, true),
                    {out[0], tensors.make(out[0].type, directions), tensors.make({DType::kF64, {}}, {squared_norm})},
                    out,
                    {},
                    {},
                    {0, 3, 1, 0.1}});
    const auto stepped = [&](size_t i) {
      return std::isnan(squared_norm) ? weights[i] : weights[i] * 0.98 - 0.1 * directions[i];
    };
    expect_elements(tensors.read(out[0]), 1e-6, stepped);
    expect_elements(tensors.read(out[1]), 1e-2, stepped);
  }
}

}  // namespace
}  // namespace weft::test
