#include "runtime/dealing.hpp"

#include <gtest/gtest.h>

#include <random>

namespace weft {
namespace {

/// Each rank's bounds, for two experts a rank, some of which are far busier than others.
std::vector<int32_t> random_bounds(int ranks, std::mt19937& draws) {
  std::vector<int32_t> bounds;
  for (int sender = 0; sender < ranks; ++sender) {
    bounds.push_back(0);
    for (int expert = 0; expert < 2 * ranks; ++expert)
      bounds.push_back(bounds.back() + static_cast<int>(draws() % (expert == 2 ? 40 : 4)));
  }
  return bounds;
}

TEST(Dealing, EveryRowGoesOnceToItsExpertsRankInRoundsThatAreFullButForTheLast) {
  constexpr int64_t kRoom = 11;
  std::mt19937 draws(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int ranks = 2 + trial % 5;
    const std::vector<int32_t> bounds = random_bounds(ranks, draws);
    const DealingTable table(bounds, ranks);
    int64_t most = 0;
    for (int to = 0; to < ranks; ++to) {
      const auto bound = [&](int from, int rank) { return bounds[from * (2 * ranks + 1) + 2 * rank]; };
      std::vector<int64_t> sent(ranks);
      int64_t arrived = 0;
      for (int round = 0; round < table.rounds(kRoom); ++round) {
        for (int from = 0; from < ranks; ++from) {
          const UnevenPart leaving = table.parts(from, round, kRoom, 1)[to];
          const UnevenPart coming = table.parts(to, round, kRoom, 1)[from];
          ASSERT_EQ(leaving.sent, coming.received);
          if (leaving.sent == 0) continue;
          ASSERT_EQ(leaving.sent_from, bound(from, to) + sent[from]);
          ASSERT_EQ(coming.received_at, arrived - round * kRoom);
          ASSERT_LE(coming.received_at + coming.received, kRoom);
          sent[from] += leaving.sent;
          arrived += leaving.sent;
        }
      }
      for (int from = 0; from < ranks; ++from) ASSERT_EQ(sent[from], bound(from, to + 1) - bound(from, to));
      most = std::max(most, arrived);
    }
    ASSERT_EQ(table.rounds(kRoom), std::max<int64_t>(1, ceil_div(most, kRoom)));
  }
}

}  // namespace
}  // namespace weft
