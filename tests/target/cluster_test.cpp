#include "job/read.hpp"
#include "tests/clusters.hpp"

namespace weft::test {
namespace {

TEST(Profiles, ThatShipReadBackAsTheyAreWrittenAndClaimNoMeasurementOfAGpu) {
  for (const auto& file : std::filesystem::directory_iterator(source_path("jobs/clusters"))) {
    const Cluster cluster = read_cluster(file.path());
    EXPECT_FALSE(cluster.is_measured) << file;
    EXPECT_EQ(cluster.rates.size(), 2);
    EXPECT_EQ(to_toml(parse_cluster(to_toml(cluster), "copy.toml")), to_toml(cluster));
    for (const auto& [dtype, rates] : cluster.rates) EXPECT_LE(rates.products.at(1e9), rates.peak) << file;
  }
  EXPECT_EQ(shipped("h100").node_ranks, 8);
}

TEST(Profiles, AreRefusedWithTheLineAndTheKey) {
  const std::string good = to_toml(shipped("h100"));
  for (const auto& [from, to, part] : std::vector<std::array<std::string, 3>>{
           {"cores =", "coars =", "c.toml:6: unknown key coars; the nearest is cores"},
           {"cores = 112", "", "node has no cores"},
           {"cores = 112", "cores = 1.5", "whole number"},
           {"kind = \"cuda\"", "kind = \"tpu\"", "kind must be"},
           {"kind = \"cuda\"", "kind = \"cpu\"", "share their node's"},
           {"[[256,", "[[1e8,", "ascending"},
           {"beta = 3.4e-12", "beta = nan", "beta must be a number"},
           {"Gb/s a GPU\"", "\"\nranks = 12", "multiple"},
           {"overlap = 1", "overlap = 2", "from 0 to 1"}}) {
    std::string text = good;
    text.replace(text.find(from), from.size(), to);
    EXPECT_THAT(message_of([&] { parse_cluster(text, "c.toml"); }), HasSubstr(part));
  }
  Cluster lone = ideal_cluster();
  lone.network.pop_back();
  EXPECT_THAT(message_of([&] { CostModel(lone, DType::kF32, 8, 1); }), HasSubstr("joins 4 ranks, not 8"));
  EXPECT_THAT(message_of([&] { CostModel(lone, DType::kBF16, 4, 1); }), HasSubstr("no rates in bf16"));
}

TEST(RateCurve, IsAFixedCostForEachRowBetweenItsPoints) {
  const RateCurve curve{{100, 400}, {1 / (1 + 100.0 / 100), 1 / (1 + 100.0 / 400)}};
  EXPECT_DOUBLE_EQ(curve.at(200), 1 / (1 + 100.0 / 200));
  EXPECT_DOUBLE_EQ(curve.at(1e6), curve.rates.back());
  EXPECT_DOUBLE_EQ(curve.at(50), curve.rates.front() / 2);
}

TEST(Reach, TakesTheSlowestLevelAndSharesANodesLinks) {
  const Cluster cluster = ideal_cluster(1);
  const CostModel costs(cluster, DType::kF32, 16, 1);
  const auto gather = [&](const std::vector<int>& ranks) {
    return costs.reach_of(ranks).seconds(CollectiveKind::kAllGather, 1);
  };
  EXPECT_DOUBLE_EQ(gather({0, 1, 2, 3}), 3);
  EXPECT_DOUBLE_EQ(gather({0, 4, 8, 12}), 30);
  EXPECT_DOUBLE_EQ(gather({0, 1, 2, 3, 4, 5, 6, 7}), 7 * 10.0 / 4);
  // Of groups of three on nodes of four, the first is inside a node, but the second is not.
  const Mesh mesh = Mesh::for_training(4, 3, 1);
  EXPECT_DOUBLE_EQ(reach_of({mesh.axes_named(kTensorAxis)}, mesh, 0, costs).ring_beta, 10);
}

}  // namespace
}  // namespace weft::test
