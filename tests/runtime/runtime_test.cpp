#include <cmath>

#include "runtime/node.hpp"
#include "sample/sampler.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

TEST(Threads, RanksShareTheCoresOfTheirMasks) {
  const Cores all{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(fair_threads({all, all}, {all}), 6);
  EXPECT_EQ(fair_threads({all, all}, {all, all, all}), 2);
  EXPECT_EQ(fair_threads({{0, 1}, all}, {{0, 1}, {2, 3, 4, 5}}), 2);
  EXPECT_EQ(fair_threads({{0}, all}, {{0}, {0}}), 1);
  EXPECT_EQ(fair_threads({all, all, 4}, {all, all}), 2);
}

TEST(Threads, CoresOutsideEveryMaskAreIdle) {
  const Cores all{0, 1, 2, 3};
  EXPECT_EQ(idle_cores({{0}, all}, {{0}, {1}}), 2);
  EXPECT_EQ(idle_cores({{0}, all, 2}, {{0}, {1}}), 0);
  EXPECT_EQ(idle_cores({all, all}, {all}), 0);
}

TEST(Sampling, TokensComeInProportionToTheirProbability) {
  const std::vector logits{0.0F, std::log(4.0F), std::log(3.0F)};
  const auto counts = [&](double temperature, int64_t top_k, int draws, double top_p = 1) {
    std::vector<int> seen(3);
    for (int i = 0; i < draws; ++i) ++seen.at(pick_token(logits, {0, temperature, top_k, top_p}, (i + 0.5) / draws));
    return seen;
  };
  EXPECT_THAT(counts(1, 0, 80), ElementsAre(10, 40, 30));
  EXPECT_THAT(counts(0.5, 0, 26), ElementsAre(1, 16, 9));
  EXPECT_THAT(counts(1, 2, 70), ElementsAre(0, 40, 30));
  EXPECT_THAT(counts(1, 0, 70, 0.6), ElementsAre(0, 40, 30));
  EXPECT_THAT(counts(1, 0, 5, 0.4), ElementsAre(0, 5, 0));
  EXPECT_THAT(counts(0, 0, 5), ElementsAre(0, 5, 0));
}

}  // namespace
}  // namespace weft::test
