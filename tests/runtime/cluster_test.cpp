#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "runtime/node.hpp"
#include "runtime/progress.hpp"
#include "runtime/transport.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

TEST(NearTheGpu, ARankKeepsToTheNearCoresIfThoseAreEnough) {
  const Cores twelve{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  EXPECT_THAT(cores_to_keep(twelve, {8, 9, 10, 11, 12}), ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(cores_to_keep({0, 1}, {1, 2}), ElementsAre(1));
  EXPECT_EQ(cores_to_keep(twelve, {11, 12}), twelve);
  EXPECT_THAT(cores_to_keep({0}, {1}), ElementsAre(0));
}

TEST(NearTheGpu, MemoryComesFromTheCardsNode) {
  const auto policy = [] {
    int mode = -1;
    return syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) == 0 ? mode : -1;
  };
  if (policy() != MPOL_DEFAULT) GTEST_SKIP() << "the memory policy is set already, or may not be";
  Scratch card;
  card.write("numa_node", "0\n");
  card.write("local_cpulist", "0-1,2,3-8191\n");
  std::thread([&] {
    EXPECT_TRUE(move_near_device(card.path()));
    EXPECT_EQ(policy(), MPOL_PREFERRED);
  }).join();
}

TEST(Groups, OverlapInPipelinesAndWhereChunksMoveBesideCollectives) {
  const auto overlaps = [](int dp, int tp, int pp) {
    return overlaps_groups(planned(kTinyLlama, dp * tp * pp, layout(tp, pp), DeviceKind::kCuda).training);
  };
  EXPECT_FALSE(overlaps(2, 1, 1));
  EXPECT_FALSE(overlaps(1, 2, 1));
  EXPECT_TRUE(overlaps(2, 2, 1));
  EXPECT_TRUE(overlaps(1, 1, 2));
}

TEST(Progress, GoesByTheGpuAndNotByWhatTheHostHasQueued) {
  const Program program = planned(kTinyLlama, 2, layout(1, 2), DeviceKind::kCuda).training;
  const Timeline& timeline = program.pp_ranks[1].timeline;
  int32_t actions_done = 0;
  Progress progress;
  progress.follow(timeline, &actions_done);
  progress.begin(program, timeline.back(), nullptr);
  EXPECT_EQ(progress.report(1).text, "waiting to receive microbatch 0's activations, in stage 1");
  const uint64_t before = progress.beats();
  actions_done =
      static_cast<int32_t>(std::ranges::find(timeline, ActionKind::kBackward, &Action::kind) - timeline.begin());
  EXPECT_EQ(progress.report(1).text, "waiting for the GPU, which is in pass 1B0");
  const uint64_t in_step = progress.beats();
  EXPECT_GT(in_step, before);
  progress.begin("saving");
  EXPECT_GT(progress.beats(), in_step);
}

}  // namespace
}  // namespace weft::test
