#include <numeric>
#include <random>

#include "pipeline/schedule.hpp"
#include "simulate/chunk_stream.hpp"
#include "tests/clusters.hpp"
#include "tests/planned.hpp"

namespace weft::test {
namespace {

/// Its embedding and head are nothing beside its eight blocks.
constexpr const char* kEvenModel =
    R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8,
    "num_attention_heads": 8})";

Forecast forecast_of(const char* config, int ranks, FlagValues flags, const FlagValues& more, const Cluster& cluster) {
  flags.insert(more.begin(), more.end());
  return forecast(planned(config, ranks, flags), cluster);
}

TEST(Simulator, GivesOneRankItsFlopsOverItsRate) {
  const Forecast known = forecast_of(kEvenModel, 1, layout(1, 1, 6, 2), {}, ideal_cluster());
  const double tokens = 6 * 16;
  const double products = 6 * tokens * (8 * (4 * 1024 * 1024 + 3 * 1024 * 4096) + 64 * 1024);
  const double scores = tokens * 8 * 2 * 1024 * 8;
  EXPECT_NEAR(known.step_seconds(), (products + 7 * scores) / 1e9, 1e-9);
  EXPECT_NEAR(known.mfu, (products + 6 * scores) / (products + 7 * scores), 1e-9);
  EXPECT_DOUBLE_EQ(known.tokens_per_second * known.step_seconds(), tokens);
  EXPECT_EQ(known.limit, "compute");
}

TEST(Simulator, PricesTheAttentionKernelThatWillRun) {
  const auto on = [](const char* card, FlagValues flags) {
    flags.insert({{"data.seq_len", {"2048"}}, {"train.batch", {"4"}}});
    return forecast(planned(kEvenModel, 1, flags, DeviceKind::kCuda), shipped(card));
  };
  const FlagValues packed{{"data.pack", {"true"}}};
  const double usual = on("h100", {}).step_seconds();
  EXPECT_DOUBLE_EQ(on("h100", packed).step_seconds(), usual);
  EXPECT_GT(on("h100", {{"train.cudnn", {"false"}}}).step_seconds(), 2 * usual);
  EXPECT_THAT(on("h100", {{"data.pack", {"true"}}, {"train.deterministic", {"true"}}}).limit, HasSubstr("own kernel"));
  EXPECT_THAT(on("a100-80gb", packed).limit, HasSubstr("only on Hopper"));
  EXPECT_EQ(on("a100-80gb", {}).limit, "compute");
}

TEST(Simulator, GivesEachScheduleItsKnownBubble) {
  for (const auto& [schedule, idle] :
       std::map<std::string, double>{{"gpipe", 3}, {"1f1b", 3}, {"interleaved", 1.5}, {"zb-h1", 1}, {"zb-v", 0.5}}) {
    const Forecast known =
        forecast_of(kEvenModel, 4, layout(1, 4, 16), {{"parallel.schedule", {schedule}}}, ideal_cluster());
    EXPECT_NEAR(known.mean.bubble / known.mean.compute * 16, idle, 0.06) << schedule;
    EXPECT_THAT(known.limit, HasSubstr(idle > 0.5 ? "bubble" : ""));
  }
}

TEST(Simulator, ExposesTensorTrafficAndHidesWhatMayOverlap) {
  constexpr double kBeta = 1e-9;
  const Forecast split = forecast_of(kEvenModel, 2, layout(2, 1, 1), {}, ideal_cluster(kBeta));
  const double all_reduces = (8 * 4 + 2) * 16 * 1024 * 4;
  EXPECT_NEAR(split.mean.in_passes, all_reduces * kBeta, all_reduces * kBeta / 1000);

  const FlagValues zero{{"parallel.zero", {"3"}}};
  const Forecast blocking = forecast_of(kEvenModel, 2, layout(1, 1, 4), zero, ideal_cluster(kBeta, 0));
  const Forecast beside = forecast_of(kEvenModel, 2, layout(1, 1, 4), zero, ideal_cluster(kBeta, 1));
  const double half = 4.0 * 8 * (4 * 1024 * 1024 + 3 * 1024 * 4096) / 2;
  EXPECT_NEAR(blocking.mean.in_chunks, 6 * half * kBeta, half * kBeta / 2);  // two microbatches, each moved thrice
  EXPECT_LT(beside.mean.in_chunks, blocking.mean.in_chunks / 5);
  EXPECT_NEAR(beside.mean.compute, blocking.mean.compute, 1e-9);
}

TEST(Simulator, HidesMostOfALargeModelsTensorTrafficAtAPrice) {
  const auto on_h100s = [](const char* overlap) {
    FlagValues flags = layout(8, 1, 4);
    flags["data.seq_len"] = {"8192"};
    flags.insert({{"parallel.sequence", {"true"}}, {"parallel.overlap", {overlap}}});
    return forecast(planned(R"({"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672,
        "num_hidden_layers": 20, "num_attention_heads": 64, "num_key_value_heads": 8})",
                            8, flags, DeviceKind::kCuda),
                    shipped("h100"));
  };
  const Forecast plain = on_h100s("false");
  const Forecast overlapped = on_h100s("true");
  EXPECT_GT(plain.mean.in_passes / plain.step_seconds(), 0.2);
  EXPECT_LT(overlapped.mean.in_passes / overlapped.step_seconds(), 0.1);
  EXPECT_LT(plain.mean.slowdown, overlapped.mean.slowdown / 100);
  EXPECT_NEAR(overlapped.mean.slowdown, 0.15 * (overlapped.mean.traffic - overlapped.mean.in_passes),
              overlapped.mean.slowdown / 10);
}

TEST(Simulator, GivesARingALatencyForEachHop) {
  const Cluster cluster = shipped("h100");
  std::vector<int> ranks(256);
  std::iota(ranks.begin(), ranks.end(), 0);
  const Reach reach = CostModel(cluster, DType::kBF16, 256, 1).reach_of(ranks);
  const double passing = reach.ring_beta * 255 * 1e6;
  EXPECT_THAT(reach.seconds(CollectiveKind::kAllGather, 1e6) - passing,
              testing::AllOf(testing::Gt(6e-4), testing::Lt(1.5e-3)));
  EXPECT_LT(reach.seconds(CollectiveKind::kAllReduce, 8),
            reach.seconds(CollectiveKind::kAllGather, 8) / 2);  // by a tree
}

TEST(Simulator, DelaysTwoTransfersOnlyWhereTheyShareALink) {
  const Cluster cluster = shipped("h100");
  const CostModel costs(cluster, DType::kBF16, 16, 1);
  const Reach between_nodes = costs.reach_of({0, 8});
  ChunkStream chunks;
  chunks.add(0, 0, 4, between_nodes);
  chunks.add(1, 4, 1, between_nodes);
  EXPECT_EQ(chunks.share_with(1, 2, costs.reach_of({0, 1})), 0);
  EXPECT_EQ(chunks.share_with(1, 2, between_nodes), 2);
  EXPECT_EQ(chunks.finish(0), 6);
  EXPECT_EQ(chunks.finish(1), 7);
}

TEST(Simulator, NamesRecomputationAndFillerRowsAsLimits) {
  EXPECT_THAT(forecast_of(kEvenModel, 1, layout(1, 1), {{"memory.recompute", {"full"}}}, ideal_cluster()).limit,
              HasSubstr("recomputation"));
  EXPECT_EQ(forecast_of(kEvenModel, 4, layout(1, 1, 2), {}, ideal_cluster()).limit, "filler rows (50%)");
}

TEST(Simulator, AccountsForEveryMomentOfAnyLayoutOnEitherDevice) {
  const Cluster h100 = shipped("h100");
  const Cluster cpus = shipped("cpu");
  std::mt19937 random(1);
  const auto one_of = [&](const std::vector<std::string>& words) {
    return std::vector{words[random() % words.size()]};
  };
  for (int turn = 0; turn < 120; ++turn) {
    const Cluster& cluster = turn % 2 == 0 ? h100 : cpus;
    const FlagValues flags{{"parallel.tp", one_of({"1", "2"})},
                           {"parallel.pp", one_of({"1", "2", "3"})},
                           {"train.batch", one_of({"1", "7", "24"})},
                           {"parallel.schedule", one_of(words_of(ScheduleKind{}))},
                           {"parallel.zero", one_of({"0", "1", "2", "3"})},
                           {"memory.offload", one_of({"none", "optimizer", "all"})}};
    const PlannedJob job = planned(turn % 3 == 0 ? kTinyLlama : kTinyGpt2, 12, flags, cluster.device);
    const Forecast known = forecast(job, cluster);
    for (const RankTimes& stage : known.simulation.pp_ranks) {
      EXPECT_NEAR(stage.compute + stage.communication + stage.bubble, known.step_seconds(), 1e-12) << turn;
      EXPECT_TRUE(std::ranges::is_sorted(stage.actions, {}, &TimeSpan::end)) << turn;
    }
    Cluster slower = cluster;
    slower.efficiency.network = 0.01;
    EXPECT_GT(forecast(job, slower).step_seconds(), known.step_seconds()) << turn;
  }
}

}  // namespace
}  // namespace weft::test
