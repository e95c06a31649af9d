#include <random>

#include "base/text.hpp"
#include "compile/compile.hpp"
#include "pipeline/schedule.hpp"
#include "tests/planned.hpp"
#include "tests/sharding/rank_run.hpp"

namespace weft::test {
namespace {

constexpr std::array kLayerFiles{"skip-connections.toml", "shared-layers.toml"};

PlannedJob layer_job(const char* file, int ranks, int tp, int pp, FlagValues flags = {}) {
  flags.merge(layout(tp, pp, kRows, 1));
  flags.insert({{"data.seq_len", {std::to_string(kLength)}}, {"train.precision", {"fp32"}}});
  const Config config = Config::read(source_path("jobs/models/layers") / file);
  return planned(config.text(), ranks, flags, ranks > 1 ? hardware().resources().device : DeviceKind::kCpu);
}

/// `starts` has the first unit of each stage but the first.
PlannedJob recut(PlannedJob job, const std::set<int>& starts, ScheduleKind schedule,
                 const std::vector<int>& placement) {
  for (int unit = 0; unit < count_of(job.plan.stage_of_unit); ++unit) {
    job.plan.stage_of_unit[unit] = static_cast<int>(std::distance(starts.begin(), starts.upper_bound(unit)));
  }
  job.plan.schedule = make_schedule(schedule, placement, job.plan.schedule.microbatches);
  job.plan.state.clear();
  job.training = compile(job.forward, job.plan, Passes::kForwardAndBackward);
  return job;
}

TEST(EveryCut, OfTheLayerFilesGivesTheGradientsOfOneRank) {
  if (world().size() != 4) GTEST_SKIP() << "one size of world is enough";
  for (const char* file : kLayerFiles) {
    const PlannedJob alone = layer_job(file, 1, 1, 1);
    const PlannedJob job = layer_job(file, 4, 2, 2);
    for (int unit = 1; unit < count_of(job.plan.stage_of_unit); ++unit) {
      SCOPED_TRACE(fmt::format("{} before op {}", file, unit));
      if (!expect_the_gradients_of(
              alone, recut(job, {unit}, unit % 2 == 0 ? ScheduleKind::k1F1B : ScheduleKind::kZbH1, {0, 1})))
        return;
    }
  }
}

TEST(SharedAndFrozenLayers, GiveTheGradientsOfOneRankHoweverMemoryIsSaved) {
  const Scratch disk;
  for (int turn = 0; turn < 12; ++turn) {
    const char* file = kLayerFiles.at(turn / 6);
    FlagValues flags{{"parallel.zero", {std::to_string(1 + turn % 3)}},
                     {"parallel.schedule", {words_of(ScheduleKind{}).at(turn % 5)}},
                     {"memory.recompute", {turn % 2 == 0 ? "full" : "selective"}},
                     {"memory.offload", {turn % 6 < 3 ? "all" : "none"}}};
    if (hardware().resources().device == DeviceKind::kCpu) flags["memory.offload_dir"] = {disk.path().string()};
    SCOPED_TRACE(turn);
    if (!expect_the_gradients_of(layer_job(file, 1, 1, 1), layer_job(file, world().size(), 1, 2, flags))) return;
  }
}

TEST(RandomCuts, OnAnyRanksUnderAnyScheduleGiveTheGradientsOfOneRank) {
  for (int seed = 0; seed < setting("WEFT_TEST_POLICIES", 36) / 3; ++seed) {
    std::mt19937 random(seed);
    const char* file = kLayerFiles.at(seed % 2);
    const int pp = world().size() / (1 + seed / 2 % 2);
    const PlannedJob job = layer_job(file, world().size(), world().size() / pp, pp);
    const auto schedule = static_cast<ScheduleKind>(seed % 5);
    std::vector<int> placement = usual_placement(schedule, pp, static_cast<int>(1 + random() % 3));
    if (random() % 2 == 0) std::ranges::shuffle(placement, random);
    std::set<int> starts;
    while (starts.size() + 1 < placement.size())
      starts.insert(static_cast<int>(1 + random() % (job.plan.stage_of_unit.size() - 1)));
    SCOPED_TRACE(fmt::format("{} under {}, cut at {}, on ranks {}", file, to_string(schedule), join(starts, ","),
                             join(placement, ",")));
    if (!expect_the_gradients_of(layer_job(file, 1, 1, 1), recut(job, starts, schedule, placement))) return;
  }
}

}  // namespace
}  // namespace weft::test
