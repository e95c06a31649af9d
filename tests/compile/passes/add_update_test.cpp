#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AddUpdate, TheTotalsAreSummedAndThenEachChunkIsStepped) {
  Toy toy(2, {{"parallel.zero", {"0"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("add_moves", "^  totals.*all_reduce|adamw"), R"(
)");
  EXPECT_EQ(toy.after("add_update", "^  totals.*all_reduce|adamw"), R"(
totals = all_reduce<dp>(totals)
weights.0, exp_avg.0, exp_avg_sq.0 = adamw(weights.0, exp_avg.0, exp_avg_sq.0, gradients.0, totals)
weights.1, exp_avg.1, exp_avg_sq.1 = adamw<decay>(weights.1, exp_avg.1, exp_avg_sq.1, gradients.1, totals)
weights.2, exp_avg.2, exp_avg_sq.2 = adamw<decay>(weights.2, exp_avg.2, exp_avg_sq.2, gradients.2, totals)
)");
}

TEST(AddUpdate, MuonsMatricesGoWholeToOneRankAndBack) {
  Toy toy(2, {{"parallel.tp", {"2"}}, {"optimizer.name", {"muon"}}});
  EXPECT_EQ(toy.after("add_update", "muon_(momentum|normalize|step)|all_to_all"), R"(
momentum_buffer.2, gradients.2 = muon_momentum(momentum_buffer.2, gradients.2, totals)
momentum_buffer.3, gradients.3 = muon_momentum(momentum_buffer.3, gradients.3, totals)
whole = all_to_all<tp>(parts)
orthogonal = muon_normalize(matrix, squares)
parts = all_to_all<tp>(whole)
whole = all_to_all<tp>(parts)
orthogonal = muon_normalize(matrix, squares)
parts = all_to_all<tp>(whole)
weights.2 = muon_step(weights.2, gradients.2, totals)
weights.3 = muon_step(weights.3, gradients.3, totals)
)");
}

}  // namespace
}  // namespace weft::test
