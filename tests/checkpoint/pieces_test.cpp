#include "checkpoint/pieces.hpp"

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/initial_weights.hpp"
#include "io/striping.hpp"
#include "memory/file_shares.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

struct Coverage {
  std::map<std::string, std::vector<int>> owners;  ///< of each stored element
  std::map<std::string, uint64_t> checksums;       ///< of the random weights
};

Coverage coverage_of(const PlannedJob& job) {
  Coverage coverage;
  for (const Storage& tensor : job.tensors) coverage.owners[tensor.name].resize(product_of(tensor.shape));
  for (int rank = 0; rank < job.training.mesh.ranks(); ++rank) {
    for (const ParameterShard& shard : job.training.pp_rank_of(rank).parameters) {
      const Storage& storage = shard.parameter.storage;
      for (const Piece& piece : pieces_of(shard, job.training, rank)) {
        if (!piece.is_owned) continue;
        std::vector<float> values(piece.region.elements());
        random_weights(3)(shard.parameter, piece, values);
        coverage.checksums[storage.name] += checksum(storage, piece.region, values);
        for_each_run(storage, piece.region, [&](int64_t position, int64_t /*at*/, int64_t count) {
          for (int64_t i = 0; i < count; ++i) ++coverage.owners.at(storage.name).at(position + i);
        });
      }
    }
  }
  return coverage;
}

TEST(Pieces, EveryLayoutOwnsEachElementOnceAndStartsFromTheSameWeights) {
  const char* few_key_heads =
      R"({"model_type": "llama", "vocab_size": 40000, "hidden_size": 32, "intermediate_size": 72,
    "num_hidden_layers": 1, "num_attention_heads": 12, "num_key_value_heads": 3, "head_dim": 2, "attention_bias": true})";
  for (const char* config : {kTinyGpt2, few_key_heads}) {
    const Coverage alone = coverage_of(planned(config, 1));
    for (const auto& [dp, group, tp, pp] :
         {std::tuple{3, 1, 1, 1}, {7, 7, 1, 1}, {1, 1, 2, 1}, {1, 1, 3, 2}, {6, 3, 4, 3}}) {
      FlagValues flags = layout(tp, pp);
      flags["parallel.zero_group"] = {std::to_string(group)};
      const Coverage spread = coverage_of(planned(config, dp * tp * pp, flags));
      for (const auto& [name, owners] : spread.owners)
        EXPECT_EQ(std::ranges::count(owners, 1), std::ssize(owners)) << name;
      EXPECT_EQ(spread.checksums, alone.checksums);
    }
  }
}

TEST(Checksum, NoticesValuesThatChangePlaces) {
  const Storage tensor{"t", {2}};
  const Region all{{0, 2}, {{0, 1}}};
  EXPECT_NE(checksum(tensor, all, std::vector<float>{1, 2}), checksum(tensor, all, std::vector<float>{2, 1}));
}

TEST(Hints, StripeALargeFileUnlessTheUserSaysOtherwise) {
  EXPECT_TRUE(hints_for(1 << 20, {}).empty());
  EXPECT_EQ(hints_for(int64_t{1} << 40, {}).at("striping_factor"), "64");
  EXPECT_EQ(hints_for(int64_t{1} << 40, {"striping_factor=8"}).at("striping_factor"), "8");
}

TEST(Hints, HaveBothSpellings) {
  EXPECT_EQ(
      hints_for(int64_t{1} << 40, {"stripe_size=65536"}),
      (IoHints{
          {"stripe_size", "65536"}, {"stripe_width", "64"}, {"striping_factor", "64"}, {"striping_unit", "65536"}}));
}

TEST(FileShares, TileTheValuesAndMeetOnPages) {
  for (const auto& [elements, ranks] :
       {std::pair<int64_t, int>{5, 3}, {100'003, 1}, {10'250'001, 4}, {1'215'000'000'007, 16384}}) {
    for (const int64_t start : {1, 16383, 5'000'001}) {
      const FileShares shares(elements, ranks, start);
      int64_t reached = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        ASSERT_EQ(shares.first_of(rank, 0), reached);
        ASSERT_TRUE(reached == 0 || reached == elements || (start + reached) % FileShares::kPage == 0);
        for (int64_t block = 0; block < shares.stripes(); ++block) {
          const int64_t end = shares.first_of(rank, block + 1);
          ASSERT_TRUE(end == reached || (shares.rank_of(reached) == rank && shares.stripe_of(end - 1) == block));
          reached = end;
        }
        ASSERT_LE(reached - shares.first_of(rank, 0), FileShares(elements, ranks).largest());
      }
      EXPECT_EQ(reached, elements);
      EXPECT_TRUE(elements < 1'000'000 || shares.largest() * ranks < elements + elements / 10);
    }
  }
}

TEST(Header, HoldsAllTheMetadataOfManyTensorsWithLongNames) {
  for (const auto& [count, length] : {std::pair{1, 1}, {9, 300}, {70, 40}, {3000, 60}, {400, 2000}}) {
    RunRecord record;
    for (int i = 0; i < count; ++i)
      record.tensors.push_back({std::string(length, 'x') + std::to_string(i),
                                {1 + i % 3},
                                1,
                                0,
                                0,
                                {"exp_avg", i % 2 == 0 ? "exp_avg_sq" : "another_slot"}});
    const int64_t bytes = checkpoint_header_bytes(record);
    EXPECT_EQ(checkpoint_header(record, std::vector<uint64_t>(size_t{3} * count, UINT64_MAX), bytes).size(), bytes);
  }
}

}  // namespace
}  // namespace weft::test
