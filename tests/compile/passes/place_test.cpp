#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(Place, ParametersSplitTheirOpsAndTheBatchStaysOnDp) {
  Toy toy(4, {{"parallel.tp", {"2"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("build", "= product", Show::kTypes), R"(
%4: [2,4,32] = product(%2, up.weight)
%9: [2,4,8] = product(%7, down.weight)
)");
  EXPECT_EQ(toy.after("place", "^  (up|down)\\.|product ", Show::kTypes), R"(
up.weight [32,8]: tp,R
up.bias [32]: tp
down.weight [8,32]: R,tp
%4 mlp:0 product abi,mi->abm: a=dp m=tp
%9 mlp:3 product abi,mi->abm: a=dp i=tp
)");
}

}  // namespace
}  // namespace weft::test
