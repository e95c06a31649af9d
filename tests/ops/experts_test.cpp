// What the table's rows leave out of an expert layer's kernels: ties, rounds, and experts of very unequal sizes.

#include <gmock/gmock.h>

#include <cmath>

#include "graph/ops/dispatch.hpp"
#include "graph/ops/grouped.hpp"
#include "graph/ops/router.hpp"
#include "tests/ops/op_runner.hpp"

namespace weft::test {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

class ExpertKernels : public ::testing::Test {
 protected:
  Tensor integers(const Shape& shape, const Numbers& values = {}) { return tensors.make({DType::kI32, shape}, values); }

  template <class ConcreteOp>
  void launch(const ConcreteOp& op, std::vector<Tensor> inputs, std::vector<Tensor> outputs,
              std::vector<Tensor> addends = {}, int round = 0) {
    tensors.launch({std::make_shared<ConcreteOp>(op),
                    std::move(inputs),
                    std::move(outputs),
                    std::move(addends),
                    {},
                    {},
                    false,
                    round});
  }

  std::unique_ptr<Device> device = make_tested_device();
  Tensors tensors{*device};
};

TEST_F(ExpertKernels, TiesGoToTheLowerExpertAndPaddingIsNotCounted) {
  Numbers logits(size_t{4} * 40, 1);
  logits[40 + 39] = logits[40 + 33] = logits[40 + 35] = 2;
  logits[80] = NAN;
  const Tensor picks = integers({1, 4, 2});
  const Tensor counts = tensors.make({DType::kF64, {40}});
  launch(Router({.picks = 2, .groups = 4, .kept_groups = 2}, DType::kF32),
         {tensors.make({DType::kF32, {1, 4, 40}}, logits), integers({1, 4}, {1, 1, 1, 0}),
          tensors.make({DType::kF32, {40}}, Numbers(40, 0.025))},
         {tensors.make({DType::kF32, {1, 4, 2}}), picks, counts, tensors.make({DType::kF64, {}})});
  EXPECT_THAT(tensors.read(picks), ElementsAre(0, 1, 33, 35, 0, 1, kNone, kNone));
  EXPECT_THAT(tensors.read(counts),
              ElementsAreArray(tabulate(40, [](int64_t e) { return e < 2 ? 2 : (e == 33 || e == 35 ? 1 : 0); })));
}

TEST_F(ExpertKernels, RebalanceFollowsThePicksOfAStepThatCounts) {
  const auto after = [&](float rate, const Numbers& picks, double squared_gradients) {
    const Tensor state = tensors.make({DType::kF32, {3}}, {1, 1, 1});
    launch(Rebalance(rate),
           {state, tensors.make({DType::kF64, {3}}, picks), tensors.make({DType::kF64, {}}, {squared_gradients})},
           {state});
    return tensors.read(state);
  };
  EXPECT_THAT(after(0.25F, {1, 4, 7}, 1), ElementsAre(1.25, 1, 0.75));
  EXPECT_THAT(after(0, {0, 2, 6}, 1), ElementsAre(0, 0.25, 0.75));
  EXPECT_THAT(after(0, {0, 0, 0}, 1), ElementsAre(1, 1, 1));
  for (const double fault : {NAN, INFINITY}) EXPECT_THAT(after(0.25F, {1, 4, 7}, fault), ElementsAre(1, 1, 1));
}

TEST_F(ExpertKernels, PicksAreSortedStablyAmongARanksOwnExperts) {
  constexpr int64_t kPicks = 9000, kOwn = 5;
  const Numbers picks = tabulate(kPicks, [](int64_t i) { return i * i % 17 - 1; });
  Tensor bounds = integers({1, kOwn + 1});
  bounds.origin[0] = 1;
  const std::vector outputs{integers({1, kPicks / 2, 2}), integers({1, kPicks / 2, 2}), bounds};
  launch(SortPicks(kOwn), {integers({1, kPicks / 2, 2}, picks)}, outputs);
  Numbers order, starts{0}, slots(kPicks, kNone);
  for (int expert = kOwn; expert < 2 * kOwn; starts.push_back(count_of(order)), ++expert) {
    for (int pick = 0; pick < kPicks; ++pick) {
      if (picks[pick] != expert) continue;
      slots[pick] = count_of(order);
      order.push_back(pick);
    }
  }
  order.resize(kPicks, kNone);
  EXPECT_EQ(tensors.read(outputs[0]), order);
  EXPECT_EQ(tensors.read(outputs[1]), slots);
  EXPECT_EQ(tensors.read(bounds), starts);
}

TEST_F(ExpertKernels, RoundsTakeTheirRowsInTurnAndTheExtraOnesAreCounted) {
  const std::vector<Numbers> bounds{{0, 3, 3, 4}, {4, 4, 4, 6}, {8, 8, 8, 8}};
  const std::vector<Numbers> labels{{2, 3, 3, 3}, {3, 3, kNone, kNone}, Numbers(4, kNone)};
  const Tensor extra = tensors.make({DType::kF64, {}}, {0});
  for (int round = 0; round < 3; ++round) {
    Tensor out = integers({1, 4});
    launch(RoundBounds(4, 1), {integers({1, 4}, {0, 3, 3, 6})}, {out, extra}, {{}, extra}, round);
    EXPECT_EQ(tensors.read(out), bounds[round]);
    out.origin[0] = 1;
    launch(LabelArrivals(4, 0.5), {integers({2, 5}, {0, 5, 5, 6, 8, 0, 1, 2, 2, 5})}, {out, extra}, {{}, extra}, round);
    EXPECT_EQ(tensors.read(out), labels[round]);
  }
  EXPECT_THAT(tensors.read(extra), ElementsAre(1.5));
}

TEST_F(ExpertKernels, GroupedProductsTakeExpertsOfAnySize) {
  constexpr int64_t kRoom = 620, kExperts = 6;
  const Numbers bounds{10, 10, 11, 45, 590, 613, 613};
  const auto expert_of = [&](int64_t row) { return std::ranges::upper_bound(bounds, row + 10) - bounds.begin() - 1; };
  for (const auto& [dtype, narrow, wide] :
       {std::tuple{DType::kF32, 5, 70}, {DType::kBF16, 5, 18}, {DType::kBF16, 8, 72}}) {
    for (const GroupedForm form : {GroupedForm::kForward, GroupedForm::kInputs, GroupedForm::kWeights}) {
      const bool sums_rows = form == GroupedForm::kWeights;
      const Shape matrices =
          form == GroupedForm::kForward ? Shape{kExperts, wide, narrow} : Shape{kExperts, narrow, wide};
      const TensorType other{dtype, sums_rows ? Shape{kRoom, wide} : matrices};
      const TensorType result{sums_rows ? DType::kF32 : dtype, sums_rows ? matrices : Shape{kRoom, wide}};
      // Rows past the bounds must not be read.
      Numbers lhs = random_numbers(1, kRoom * narrow);
      std::fill(lhs.begin() + int64_t{603} * narrow, lhs.end(), NAN);
      const Numbers rhs = random_numbers(2, other.elements());
      Numbers expected(sums_rows ? result.elements() : int64_t{603} * wide);
      for (int64_t at = 0; at < int64_t{603} * narrow * wide; ++at) {
        const int64_t row = at / wide / narrow, i = at / wide % narrow, j = at % wide;
        const int64_t in_matrix =
            expert_of(row) * narrow * wide + (form == GroupedForm::kForward ? j * narrow + i : i * wide + j);
        expected[sums_rows ? in_matrix : row * wide + j] +=
            lhs[row * narrow + i] * rhs[sums_rows ? row * wide + j : in_matrix] / 2;
      }
      for (const int addend : {0, 1, 2}) {  // none, in place, and apart
        const Numbers threes(result.elements(), 3);
        const Tensor out = tensors.make(result, addend == 1 ? threes : Numbers());
        launch(GroupedProduct(form, kRoom, 0.5F),
               {tensors.make({dtype, {kRoom, narrow}}, lhs), tensors.make(other, rhs),
                integers({1, kExperts + 1}, bounds)},
               {out}, {addend == 0 ? Tensor() : (addend == 1 ? out : tensors.make(result, threes))});
        const Numbers found = tensors.read(out);
        for (size_t i = 0; i < expected.size(); ++i) {
          ASSERT_NEAR(found[i], expected[i] + (addend > 0 ? 3 : 0), result.dtype == DType::kBF16 ? 0.06 : 1e-3)
              << to_string(dtype) << " form " << static_cast<int>(form) << " addend " << addend << " element " << i;
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft::test
