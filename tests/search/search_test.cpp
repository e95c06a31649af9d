#include "search/search.hpp"

#include "base/text.hpp"
#include "job/keys.hpp"
#include "job/read.hpp"
#include "tests/clusters.hpp"

namespace weft::test {
namespace {

constexpr const char* kSmallModel =
    R"({"model_type": "llama", "vocab_size": 4096, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4,
    "num_attention_heads": 8})";

SearchResult search(const Job& job, int ranks, const Cluster& cluster) {
  return search_plans(job, model_of(kSmallModel), resources_on(cluster, job, ranks), cluster);
}

double fastest_by_trying_all(const Job& asked, const Cluster& cluster) {
  const ModelSpec model = model_of(kSmallModel);
  double fastest = INFINITY;
  Job job = asked;
  job.memory.recompute = Recompute::kAuto;
  for (const auto& [tp, pp] : {std::pair{1, 1}, {2, 1}, {4, 1}, {1, 2}, {2, 2}, {1, 4}}) {
    job.parallel.tp = tp;
    job.parallel.pp = pp;
    for (const char* schedule : {"1f1b", "interleaved", "zb-h1", "zb-v"}) {
      for (int turn = 0; turn < 24 && (pp > 1 || schedule[0] == '1'); ++turn) {
        job.parallel.schedule = {spelled<ScheduleKind>(schedule).value()};
        job.parallel.zero = turn % 4;
        job.parallel.sequence = turn / 4 % 2 == 1;
        job.train.micro_batch = 1 << (turn / 8);
        if ((tp == 1 && job.parallel.sequence) || (tp * pp == 4 && turn % 4 > 0)) continue;
        const Forecast known = forecast(plan_job(job, model, resources_on(cluster, job, 4)), cluster);
        if (known.fits) fastest = std::min(fastest, known.step_seconds());
      }
    }
  }
  return fastest;
}

TEST(Search, FindsWhatTryingEveryLayoutFinds) {
  Cluster slow = shipped("a100-80gb");
  slow.efficiency.network = 0.02;
  for (const Cluster& cluster : {shipped("h100"), slow, shipped("cpu")}) {
    for (const char* limit : {"64GiB", "800MiB"}) {
      const Job job = job_with({{"data.seq_len", {"1024"}}, {"memory.limit", {limit}}, {"memory.offload", {"none"}}});
      const SearchResult result = search(job, 4, cluster);
      ASSERT_FALSE(result.plans.empty());
      EXPECT_LE(result.plans[0].forecast.step_seconds(), 1.01 * fastest_by_trying_all(job, cluster))
          << cluster.name << limit;
      EXPECT_TRUE(
          std::ranges::is_sorted(result.plans, {}, [](const FoundPlan& own) { return own.forecast.step_seconds(); }));
      for (const FoundPlan& plan : result.plans) EXPECT_TRUE(plan.planned.fits());
    }
  }
}

TEST(Search, SharesALongRowAndKeepsZeroWithinNodesOfASlowNetwork) {
  const Job long_row = job_with({{"data.seq_len", {"262144"}}, {"train.batch", {"1"}}});
  EXPECT_GT(search(long_row, 32, shipped("h100")).plans.at(0).job.parallel.cp, 1);

  Cluster slow = shipped("h100");
  slow.network.back().link.beta *= 50;
  const Job sharded = job_with({{"data.seq_len", {"1024"}},
                                {"train.batch", {"512"}},
                                {"train.micro_batch", {"1"}},
                                {"parallel.zero", {"3"}},
                                {"parallel.tp", {"1"}},
                                {"parallel.pp", {"1"}}});
  EXPECT_EQ(search(sharded, 32, slow).plans.at(0).job.parallel.zero_group, 8);
}

TEST(Search, TakesLessTrafficOverASliverOfTime) {
  Cluster cluster = shipped("h100");
  cluster.interference = 0;
  const FlagValues job{{"data.seq_len", {"4096"}},
                       {"train.batch", {"512"}},
                       {"train.micro_batch", {"4"}},
                       {"parallel.tp", {"1"}},
                       {"parallel.pp", {"1"}}};
  // Here ZeRO 3 hides all of its traffic, but has it in every microbatch.
  const FoundPlan best = search(job_with(job), 8, cluster).plans.at(0);
  FlagValues sharded = job;
  sharded["parallel.zero"] = {"3"};
  const Forecast other = search(job_with(sharded), 8, cluster).plans.at(0).forecast;
  EXPECT_NEAR(other.step_seconds() / best.forecast.step_seconds(), 1, 0.005);
  EXPECT_LT(best.forecast.mean.traffic, other.mean.traffic / 4);
}

TEST(Search, KeepsWhatIsPinnedAndWritesAJobThatPlansTheSame) {
  const Cluster cluster = shipped("h100");
  for (const FlagValues& pins : std::vector<FlagValues>{
           {{"parallel.tp", {"1"}}, {"parallel.pp", {"4"}}, {"parallel.schedule", {"gpipe"}}},
           {{"parallel.dp", {"2"}}, {"parallel.sequence", {"false"}}, {"train.micro_batch", {"3"}}},
           {{"parallel.zero", {"2"}}, {"memory.recompute", {"full"}}, {"memory.offload", {"optimizer"}}},
           {{"parallel.virtual_stages", {"2"}}, {"parallel.zero_group", {"2"}}},
           {{"parallel.partition", {"customized"}}, {"parallel.split_after", {"block.1"}}},
           {{"parallel.policy", {source_path("jobs/policies/llama-2d.toml").string()}}}}) {
    const Job job = job_with(pins);
    const SearchResult result = search(job, 8, cluster);
    ASSERT_FALSE(result.plans.empty()) << to_toml(job, Keys::kSet);
    for (const FoundPlan& plan : result.plans) {
      for (const auto& [key, value] : pins) EXPECT_EQ(settings_of(plan.job).at(key), settings_of(job).at(key));
      const Job written = parse_job(to_toml(plan.job, Keys::kSet), "best.toml", {}, JobUse::kPlanning);
      const PlannedJob again = plan_job(written, plan.planned.model, resources_on(cluster, written, 8));
      EXPECT_EQ(again.peak_bytes(), plan.planned.peak_bytes());
      EXPECT_EQ(forecast(again, cluster).step_seconds(), plan.forecast.step_seconds());
    }
  }
  EXPECT_THAT(message_of([&] { search(job_with({{"parallel.tp", {"3"}}}), 8, cluster); }),
              HasSubstr("does not divide 8"));
}

TEST(Search, OffloadsOnlyIfItMustAndSaysHowManyRanksWouldFit) {
  const Cluster cluster = shipped("h100");
  EXPECT_TRUE(search(job_with({{"memory.limit", {"600MiB"}}}), 1, cluster).plans.at(0).planned.offloads());
  EXPECT_FALSE(search(job_with({{"memory.limit", {"600MiB"}}}), 4, cluster).plans.at(0).planned.offloads());

  const Job job = job_with({{"memory.limit", {"200MiB"}}, {"memory.offload", {"none"}}});
  const SearchResult result = search(job, 2, cluster);
  ASSERT_TRUE(result.plans.empty());
  EXPECT_FALSE(search(job, result.ranks_needed.value(), cluster).plans.empty());
  EXPECT_TRUE(search(job, *result.ranks_needed / 2, cluster).plans.empty());
  const Job hopeless = job_with({{"memory.limit", {"1KiB"}}});
  EXPECT_THAT(nothing_fits(search(hopeless, 2, cluster), hopeless, {2}), HasSubstr("more ranks would not help"));
}

}  // namespace
}  // namespace weft::test
