#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AssignHandles, AFinishedMoveHandsItsHandleOn) {
  Toy toy(2, {{"parallel.zero", {"3"}}, {"train.batch", {"8"}}});
  const PipelineRank& before = toy.compilation.run_through("add_update").program.pp_ranks[0];
  EXPECT_EQ(before.handles, 0);
  int under_way = 0;
  int most = 0;
  for (const Move& move : before.moves) {
    under_way += (move.kind == MoveKind::kStart ? 1 : 0) - (move.kind == MoveKind::kFinish ? 1 : 0);
    most = std::max(most, under_way);
  }
  EXPECT_GT(std::ranges::count(before.moves, MoveKind::kStart, &Move::kind), most);
  EXPECT_EQ(toy.compilation.run_through("assign_handles").program.pp_ranks[0].handles, most);
}

}  // namespace
}  // namespace weft::test
