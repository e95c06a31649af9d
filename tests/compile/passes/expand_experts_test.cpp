#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

/// The forward pass's lines that match, for a block of four experts and a shared one on two ranks.
std::string dispatch_by(const char* dispatch, const std::string& lines) {
  const ModelSpec model = describe_model(Config(R"({"model_type": "qwen2_moe", "vocab_size": 64, "hidden_size": 8,
      "moe_intermediate_size": 16, "shared_expert_intermediate_size": 8, "num_experts": 4, "num_experts_per_tok": 2,
      "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1})",
                                                "config.json"));
  Toy toy(2, {{"parallel.ep", {"2"}}, {"parallel.dispatch", {dispatch}}}, model);
  const std::string both = toy.after("expand_experts", "backward:|" + lines);
  return both.substr(0, both.find("backward:"));
}

TEST(ExpandExperts, AGatherHasOnlyFixedSizes) {
  EXPECT_EQ(dispatch_by("gather", "<dp>|round|_rows|sort"), R"(
gathered = all_gather<dp>(%36)
order, slots, bounds = sort_picks(gathered)
gathered = all_gather<dp>(%35)
%57 = all_gather<dp>(%30)
bounds = round_bounds(bounds)
rows = spread_rows(%57, order, bounds)
gathered = combine_rows(rows, slots, bounds)
for each further round of 12 rows:
bounds, totals+48 = round_bounds(bounds) + totals+48
rows = spread_rows(%57, order, bounds)
gathered = combine_rows(rows, slots, bounds) + gathered
%53 = reduce_scatter<dp>(gathered)
)");
}

TEST(ExpandExperts, AnAllToAllSendsItsCountsAheadOfTheSharedExpert) {
  EXPECT_EQ(dispatch_by("all-to-all", "<dp>|further|router| activation<"), R"(
%35, %36, totals+8, totals+40 = router<top 2 by softmax>(%33, segments, weights.0) + totals+8, totals+40
all_bounds = all_gather<dp>(bounds)
%46 = activation<silu>(%43 by 16, %43+32 by 16)
arrived = all_to_all<dp>(sorted)
arrived = all_to_all<dp>(sorted)
sorted = all_to_all<dp>(leaving)
for each further round of 12 rows:
arrived = all_to_all<dp>(sorted)
arrived = all_to_all<dp>(sorted)
sorted = all_to_all<dp>(arrived)
)");
}

}  // namespace
}  // namespace weft::test
