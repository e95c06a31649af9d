#include "pipeline/partition.hpp"

#include <rapidcheck.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "pipeline/schedule.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using Weights = std::vector<int64_t>;

int64_t load_of(const Weights& weights, const Weights& crossing, int first, int end) {
  const auto cut_at = [&](int at) { return at > 0 && at < count_of(crossing) ? crossing[at] : 0; };
  return std::accumulate(weights.begin() + first, weights.begin() + end, cut_at(first) + cut_at(end));
}

int64_t best_by_brute_force(const Weights& weights, const Weights& crossing, int first, int stages) {
  if (stages == 1) return load_of(weights, crossing, first, count_of(weights));
  int64_t best = INT64_MAX;
  for (int cut = first + 1; cut + stages - 1 <= count_of(weights); ++cut) {
    best = std::min(best, std::max(load_of(weights, crossing, first, cut),
                                   best_by_brute_force(weights, crossing, cut, stages - 1)));
  }
  return best;
}

/// Or -1, unless the cuts give every item to one of `stages` stages, none empty.
int64_t heaviest(const Weights& weights, int stages, const Weights& crossing = {}) {
  const Cuts cuts = balanced_cuts(weights, stages, crossing);
  if (count_of(cuts) != stages + 1 || cuts.front() != 0 || cuts.back() != count_of(weights)) return -1;
  int64_t most = 0;
  for (int stage = 0; stage < stages; ++stage) {
    if (cuts[stage] >= cuts[stage + 1]) return -1;
    most = std::max(most, load_of(weights, crossing, cuts[stage], cuts[stage + 1]));
  }
  return most;
}

TEST(Partition, EqualsBruteForceAndLeavesNoStageEmpty) {
  EXPECT_TRUE(rc::check([] {
    const int items = *rc::gen::resize(100, rc::gen::inRange(1, 12));
    const auto draw = [&](int64_t end) {
      return *rc::gen::container<Weights>(items, rc::gen::resize(100, rc::gen::inRange<int64_t>(0, end)));
    };
    const Weights weights = draw(*rc::gen::element(4, 1000));
    for (int stages = 1; stages <= items; ++stages) {
      for (const Weights& crossing : {Weights{}, draw(*rc::gen::element(4, 1000))}) {
        RC_ASSERT(heaviest(weights, stages, crossing) == best_by_brute_force(weights, crossing, 0, stages));
      }
    }
  }));
}

TEST(Partition, MatchesOrBeatsColossalAi) {
  const auto cases = nlohmann::json::parse(std::ifstream(source_path("tests/pipeline/colossalai_cases.json")));
  int compared = 0;
  for (const auto& given : cases["partition_uniform"]) {
    const int ranks = given["pipeline_size"];
    const int chunks = given["num_chunks"];
    if (!given.contains("parts") || given["num_items"] < ranks * chunks) continue;
    EXPECT_EQ(ranges_of(uniform_cuts(given["num_items"], ranks, chunks),
                        usual_placement(ScheduleKind::kInterleaved, ranks, chunks)),
              given["parts"].get<Ranges>());
    ++compared;
  }
  const auto expect_optimal = [&](const Weights& weights, int stages, const nlohmann::json& given) {
    if (stages > count_of(weights)) return;
    EXPECT_EQ(heaviest(weights, stages), given["optimal_bottleneck"]) << given;
    ++compared;
  };
  for (const auto& given : cases["partition_balanced"])
    expect_optimal(given["weights"], given["pipeline_size"].get<int>() * given["num_chunks"].get<int>(), given);
  for (const auto& given : cases["balanced_split_pass"]) expect_optimal(given["param_counts"], given["pp_size"], given);
  EXPECT_GE(compared, 35);
}

TEST(Partition, EqualItemsAreSpreadEvenly) { EXPECT_THAT(balanced_cuts(Weights(9, 1), 4), ElementsAre(0, 2, 5, 7, 9)); }

std::vector<std::string> stages_of(FlagValues flags, const char* config = kTinyLlama, int pp = 2) {
  flags.merge(layout(1, pp));
  std::vector<std::string> texts;
  for (const PipelineRank& pp_rank : planned(config, pp, flags).training.pp_ranks) {
    for (const Stage& own : pp_rank.stages) texts.push_back(own.layers_text());
  }
  return texts;
}

TEST(Partition, ComputeCountsTheHeadAndBalancedTheEmbedding) {
  const char* gpt2 = R"({"model_type": "gpt2"})";
  EXPECT_THAT(stages_of({{"data.seq_len", {"1024"}}}, gpt2)[1], ::testing::StartsWith("block.8."));
  EXPECT_EQ(stages_of({{"parallel.partition", {"balanced"}}}, gpt2)[1], "block.3.mlp to head");  // 63.0M and 61.4M
}

TEST(Partition, GraphPoliciesCutInsideLayers) {
  for (const char* policy : {"graph", "graph-balanced"}) {
    EXPECT_THAT(stages_of({{"parallel.partition", {policy}}}, kTinyLlama, 14), ::testing::Contains(HasSubstr(":")));
  }
}

TEST(Partition, MarkersAndRangesPlaceTheLayers) {
  EXPECT_THAT(stages_of({{"parallel.partition", {"customized"}},
                         {"parallel.split_after", {"embedding,block.1", "model.layers.2.self_attn"}}}),
              ElementsAre("embedding", "block.2.attention", "block.0.attention to block.1.mlp", "block.2.mlp to head"));
  EXPECT_THAT(stages_of({{"parallel.partition", {"explicit"}}, {"parallel.ranges", {"[[[9, 10], [0, 1]], [[1, 9]]]"}}}),
              ElementsAre("embedding", "head", "block.0.attention to block.3.mlp"));
}

TEST(Partition, AnEmptyStageOrAnUnownedLayerIsRefused) {
  const auto refusal = [](const char* policy, const char* key, const char* value) {
    return message_of([&] { stages_of({{"parallel.partition", {policy}}, {key, {value}}}); });
  };
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[[0, 4]], [[5, 10]]]"), HasSubstr("gives layer 4 to no stage"));
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[[0, 6]], [[5, 10]]]"),
              HasSubstr("gives layer 5 to two stages"));
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[[0, 0]], [[0, 10]]]"), HasSubstr("empty range [0, 0]"));
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[[0, 5]], [[5, 11]]]"), HasSubstr("the model has 10 layers"));
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[[0, 10]]]"), HasSubstr("is for 1 rank"));
  EXPECT_THAT(refusal("explicit", "parallel.ranges", "[[0, 5], [5, 10]]"), HasSubstr("a list of ranges for each rank"));
  EXPECT_THAT(refusal("uniform", "parallel.ranges", "[[[0, 5]], [[5, 10]]]"),
              HasSubstr("needs parallel.partition = explicit"));
  EXPECT_THAT(refusal("customized", "parallel.split_after", "head"), HasSubstr("the stage after head empty"));
  EXPECT_THAT(refusal("customized", "parallel.split_after", "block.0,block.1"),
              HasSubstr("has 2 splits, but 2 stages"));
  EXPECT_THAT(refusal("customized", "parallel.split_after", "block.1.mpl"), HasSubstr("the nearest is block.1.mlp"));
  EXPECT_THAT(refusal("balanced", "parallel.virtual_stages", "6"),
              HasSubstr("makes 12, which is more stages than the model's 10 layers"));
}

}  // namespace
}  // namespace weft::test
