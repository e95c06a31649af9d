// The op harness: every row of the table, in both precisions, on every instruction set that this CPU has.
// With WEFT_TEST_DEVICE=cuda it runs on a GPU, and also compares every element of each gradient with the CPU's.
#include <hwy/targets.h>

#include <cmath>
#include <numeric>

#include "graph/ops/add.hpp"
#include "graph/ops/batch_norm.hpp"
#include "graph/ops/dispatch.hpp"
#include "graph/ops/fp8.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/rearrange.hpp"
#include "graph/ops/router.hpp"
#include "graph/ops/row_sums.hpp"
#include "graph/ops/sum_squares.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "optimizer/adamw.hpp"
#include "optimizer/muon.hpp"
#include "tests/ops/op_runner.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

double dot(const Numbers& a, const Numbers& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

/// The slope of incoming . output along one direction of one input, by central differences of the reference.
struct Probe {
  size_t input;
  Numbers direction;
  double slope = 0;
};

struct Expected {
  explicit Expected(const OpCase& row) {
    for (const OpInput& input : row.inputs) {
      inputs.push_back(input.fixed.empty() ? random_numbers(inputs.size(), product_of(input.shape)) : input.fixed);
    }
    output = row.reference(inputs);
    incoming = random_numbers(99, std::ssize(output));
  }

  /// Two random directions cover every element; the first and the last are also taken alone.
  [[nodiscard]] std::vector<Probe> probes(const OpCase& row) const {
    std::vector<Probe> all;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!row.has_gradient || !row.inputs[i].fixed.empty()) continue;
      for (const int key : {100, 101}) all.push_back({i, random_numbers(key, std::ssize(inputs[i]))});
      for (const size_t at : {size_t{0}, inputs[i].size() - 1})
        all.emplace_back(Probe{i, Numbers(inputs[i].size())}).direction[at] = 1;
    }
    constexpr double kNudge = 1e-6;
    for (Probe& probe : all) {
      for (const double sign : {1.0, -1.0}) {
        std::vector<Numbers> moved = inputs;
        for (size_t at = 0; at < probe.direction.size(); ++at)
          moved[probe.input][at] += sign * kNudge * probe.direction[at];
        probe.slope += sign * dot(incoming, row.reference(moved)) / (2 * kNudge);
      }
    }
    return all;
  }

  std::vector<Numbers> inputs;
  Numbers output, incoming;
};

double root_mean_square(const Numbers& values) {
  return std::sqrt(dot(values, values) / static_cast<double>(values.size()));
}

void compare(const OpResult& result, const Expected& expected, const std::vector<Probe>& probes, double tolerance) {
  ASSERT_EQ(result.output.size(), expected.output.size());
  const double typical = root_mean_square(expected.output);
  for (size_t i = 0; i < result.output.size(); ++i) {
    ASSERT_NEAR(result.output[i], expected.output[i], tolerance * (typical + std::abs(expected.output[i])))
        << "output " << i;
  }
  for (const Probe& probe : probes) {
    const Numbers& gradient = result.gradients[probe.input];
    ASSERT_EQ(gradient.size(), probe.direction.size());
    const double scale =
        std::abs(probe.slope) + (0.1 + root_mean_square(gradient)) * std::sqrt(dot(probe.direction, probe.direction));
    EXPECT_NEAR(dot(gradient, probe.direction), probe.slope, tolerance * scale) << "gradient of input " << probe.input;
  }
}

void compare_elements(const Numbers& found, const Numbers& expected, double tolerance, const std::string& what) {
  ASSERT_EQ(found.size(), expected.size());
  const double typical = root_mean_square(expected);
  for (size_t i = 0; i < found.size(); ++i) {
    ASSERT_NEAR(found[i], expected[i], tolerance * (typical + std::abs(expected[i])) + 1e-6)
        << what << ", element " << i;
  }
}

constexpr std::array kPrecisions{std::pair{DType::kF32, 2e-5}, std::pair{DType::kBF16, 4e-2}};

class OpHarness : public ::testing::TestWithParam<size_t> {};

TEST_P(OpHarness, MatchesItsReferenceAndFiniteDifferences) {
  const OpCase row = op_table().at(GetParam());
  const Expected expected(row);
  const std::vector<Probe> probes = expected.probes(row);
  const auto cpu = make_cpu_device(kTestThreads);
  const auto run = [&](Device& device, const Target& target, DType precision) {
    return run_case(device, target, row, precision, expected.inputs, expected.incoming);
  };
  if (tested_target().is_gpu()) {
    const auto gpu = make_tested_device();
    for (const auto& [precision, tolerance] : kPrecisions) {
      SCOPED_TRACE(to_string(precision));
      const OpResult found = run(*gpu, tested_target(), precision);
      compare(found, expected, probes, tolerance);
      const OpResult on_cpu = run(*cpu, {kTestThreads}, precision);
      for (size_t i = 0; i < found.gradients.size(); ++i) {
        compare_elements(found.gradients[i], on_cpu.gradients[i], 2 * tolerance, fmt::format("gradient {}", i));
      }
    }
    for (const std::string& notice : gpu->notices()) fmt::print("note: {}\n", notice);
    return;
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& [precision, tolerance] : kPrecisions) {
      SCOPED_TRACE(fmt::format("{} on {}", to_string(precision), hwy::TargetName(target)));
      compare(run(*cpu, {kTestThreads}, precision), expected, probes, tolerance);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

INSTANTIATE_TEST_SUITE_P(Ops, OpHarness, ::testing::Range(size_t{0}, op_table().size()),
                         [](const auto& row) { return op_table().at(row.param).name; });

TEST(Kernels, EachHasARowInTheTable) {
  const auto device = make_cpu_device(kTestThreads);
  // These have no gradient, or only the compiler makes them. They are tested below, and in the other files of this
  // folder.
  std::set<std::string_view> covered{
      AdamW::kName,        LogitHits::kName,     LogitStats::kName,     Rearrange::kName,       SumSquares::kName,
      MuonMomentum::kName, MuonNormalize::kName, MuonPolynomial::kName, MuonStep::kName,        RowSums::kName,
      Rebalance::kName,    RoundBounds::kName,   LabelArrivals::kName,  FollowStatistic::kName, Quantize::kName,
      PackFp8::kName,      Fp8Product::kName};
  for (const OpCase& row : op_table()) {
    const Expected expected(row);
    covered.merge(run_case(*device, {kTestThreads}, row, DType::kF32, expected.inputs, expected.incoming).kernels);
  }
  EXPECT_THAT(cpu_kernel_names(), ::testing::UnorderedElementsAreArray(covered));
}

TEST(Kernels, RunningStatisticsFollowTheGroupsOfAStepWithAFiniteGradient) {
  const auto device = make_tested_device();
  for (const auto& [squares, expected] : {std::pair{1.0, Numbers{1.2, 5}}, {std::nan(""), {1, 5}}}) {
    Tensors tensors(*device);
    const Tensor running = tensors.make({DType::kF32, {2}}, {1, 5});
    tensors.launch(
        {std::make_shared<FollowStatistic>(1),
         {running, tensors.make({DType::kF64, {3, 2}}, {9, 9, 6, 0, 2, 0}), tensors.make({DType::kF64, {}}, {squares})},
         {running},
         {{}},
         {},
         {}});
    EXPECT_THAT(tensors.read(running), Pointwise(DoubleNear(1e-6), expected));
  }
}

TEST(Kernels, AProductAddsItsFusedBias) {
  const auto device = make_tested_device();
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    Tensors tensors(*device);
    const Tensor out = tensors.make({dtype, {2, 2}}, {100, 0, 0, 0});
    tensors.launch({std::make_shared<Product>("mk", "kn", "mn"),
                    {tensors.make({dtype, {2, 1}}, {1, 2}), tensors.make({dtype, {1, 2}}, {3, 4}),
                     tensors.make({dtype, {2}}, {10, 20})},
                    {out},
                    {out},
                    {},
                    {}});
    EXPECT_THAT(tensors.read(out), ElementsAre(113, 24, 16, 28));
  }
}

TEST(Kernels, AProductAddsItsBiasToAnOddWidth) {
  const auto device = make_tested_device();
  Tensors tensors(*device);
  const auto matrix = [&](const Shape& shape, const Numbers& values) {
    return tensors.make({DType::kBF16, shape}, values);
  };
  const Tensor out = matrix({2, 1}, {});
  tensors.launch({std::make_shared<Product>("mk", "kn", "mn"),
                  {matrix({2, 1}, {1, 2}), matrix({1, 1}, {3}), matrix({1}, {10})},
                  {out},
                  {matrix({2, 1}, {100, 0})},
                  {},
                  {}});
  EXPECT_THAT(tensors.read(out), ElementsAre(113, 16));
}

TEST(Kernels, ANormWithAFusedAddEqualsTheTwoOps) {
  const auto device = make_tested_device();
  for (const auto& [dtype, width] : {std::pair{DType::kF32, 37}, {DType::kBF16, 40}}) {
    Tensors tensors(*device);
    const TensorType type{dtype, {9, width}};
    const Tensor a = tensors.make(type, random_numbers(1, type.elements()));
    const Tensor b = tensors.make(type, random_numbers(2, type.elements()));
    const Tensor weight = tensors.make({dtype, {width}}, random_numbers(3, width));
    const Tensor statistics = tensors.make({DType::kF32, {9, 2}});
    const std::array out{tensors.make(type), tensors.make(type), tensors.make(type), tensors.make(type)};
    const auto norm = [](bool adds) { return std::make_shared<Norm>(NormKind::kLayer, 0.01, adds); };
    tensors.launch({std::make_shared<Add>(), {a, b}, {out[0]}, {{}}, {}, {}});
    tensors.launch({norm(false), {out[0], weight, weight}, {out[1], statistics}, {{}, {}}, {}, {}});
    tensors.launch({norm(true), {a, weight, weight, b}, {out[3], statistics, out[2]}, {{}, {}, {}}, {}, {}});
    EXPECT_EQ(tensors.read(out[2]), tensors.read(out[0]));
    EXPECT_EQ(tensors.read(out[3]), tensors.read(out[1]));
  }
}

TEST(Kernels, RearrangeTransposesSlicesAndZeroes) {
  const auto device = make_tested_device();
  for (const auto& [dtype, run] : {std::pair{DType::kBF16, int64_t{1}}, {DType::kF32, 3}, {DType::kBF16, 8}}) {
    Tensors tensors(*device);
    Numbers counting(size_t{12} * run);
    std::iota(counting.begin(), counting.end(), 0);
    auto op = std::make_shared<Rearrange>();
    op->loops = {{3, run}, {2, 3 * run}};
    op->run = run;
    op->starts = {Rearrange::kZeros, 6 * run};
    for (const int place : {0, 1}) {
      Tensor out = tensors.make({dtype, {1, 6 * run}});
      out.origin[0] = place;
      tensors.launch({op, {tensors.make({dtype, {12 * run}}, counting)}, {out}, {{}}, {}, {}});
      Numbers expected;
      for (const int from : {6, 9, 7, 10, 8, 11}) {
        for (int i = 0; i < run; ++i) expected.push_back(static_cast<double>(place * (from * run + i)));
      }
      EXPECT_EQ(tensors.read(out), expected);
    }
  }
}

TEST(Kernels, LogitHitsCountsTheFirstHighestOfTheRealClasses) {
  const auto device = make_tested_device();
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    Tensors tensors(*device);
    const Tensor hits = tensors.make({DType::kF64, {}}, {10});
    tensors.launch({std::make_shared<LogitHits>(2),
                    {tensors.make({dtype, {5, 3}}, {1, 2, 9, 1, 2, 0, 3, 3, 0, 3, 3, 0, 5, 0, 0}),
                     tensors.make({DType::kI32, {5}}, {1, 0, 0, 1, kNoTarget})},
                    {hits},
                    {hits},
                    {},
                    {}});
    EXPECT_THAT(tensors.read(hits), ElementsAre(12));
  }
}

TEST(Kernels, RowSumsGoToEachRowsPlaceInTheStep) {
  const auto device = make_tested_device();
  Tensors tensors(*device);
  const Tensor sums = tensors.make({DType::kF64, {4}}, {10, 20, 30, 40});
  tensors.launch({std::make_shared<RowSums>(4),
                  {tensors.make({DType::kF32, {3, 50}}, tabulate(150, [](int64_t i) { return i; })),
                   tensors.make({DType::kI32, {3}}, {2, kNone, 0})},
                  {sums},
                  {sums},
                  {},
                  {}});
  EXPECT_THAT(tensors.read(sums), ElementsAre(10 + 6225, 20, 30 + 1225, 40));
}

TEST(Kernels, SumSquaresAddsItsShareToTheTotal) {
  const auto device = make_tested_device();
  Tensors tensors(*device);
  const Numbers values = random_numbers(1, 40001);
  const Tensor total = tensors.make({DType::kF64, {}}, {5});
  tensors.launch(
      {std::make_shared<SumSquares>(4), {tensors.make({DType::kF32, {40001}}, values)}, {total}, {total}, {}, {}});
  EXPECT_NEAR(tensors.read(total)[0], 5 + dot(values, values) / 4, 1e-2);
}

TEST(Kernels, AdamWClipsAndStepsUnlessTheNormIsNotFinite) {
  const auto device = make_tested_device();
  const StepScalars step{0, 3, 1, 0.1};
  const TensorType type{DType::kF32, {37}};
  const Numbers weights = random_numbers(1, 37);
  const Numbers gradients = random_numbers(2, 37);
  Numbers stepped;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double gradient = gradients[i] / 4;  // the norm is 8
    const double mean = (0.9 * 0.5 + 0.1 * gradient) / (1 - std::pow(0.9, 3));
    const double square = (0.95 * 0.25 + 0.05 * gradient * gradient) / (1 - std::pow(0.95, 3));
    stepped.push_back(weights[i] * (1 - 0.1 * 0.2) - 0.1 * mean / (std::sqrt(square) + 1e-3));
  }
  for (const double squared_norm : {64.0, std::nan("")}) {
    Tensors tensors(*device);
    KernelCall call{std::make_shared<AdamW>(OptimizerOptions{.eps = 1e-3, .weight_decay = 0.2, .clip = 2}, true),
                    {},
                    {},
                    {},
                    {},
                    step};
    for (const Numbers& values : {weights, Numbers(37, 0.5), Numbers(37, 0.25)})
      call.inputs.push_back(tensors.make(type, values));
    call.outputs = call.inputs;
    call.inputs.push_back(tensors.make(type, gradients));
    call.inputs.push_back(tensors.make({DType::kF64, {}}, {squared_norm}));
    call.outputs.push_back(tensors.make({DType::kBF16, {37}}, weights));
    tensors.launch(call);
    const Numbers& expected = std::isnan(squared_norm) ? weights : stepped;
    EXPECT_THAT(tensors.read(call.outputs[0]), Pointwise(DoubleNear(1e-6), expected));
    EXPECT_THAT(tensors.read(call.outputs[3]), Pointwise(DoubleNear(1e-2), expected));
  }
}

}  // namespace
}  // namespace weft::test
