#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(CutStages, EachPipelineRankGetsItsInstructionsAtLocalShapes) {
  Toy toy(4, {{"parallel.pp", {"2"}}, {"parallel.tp", {"2"}}});
  EXPECT_EQ(toy.after("plan_state", "= activation", Show::kTypes), R"(
%7: [1,4,32]{R,R,tp} = activation<gelu_tanh>(%6)
%19: [1,4,32]{R,R,tp} = activation_grad<gelu_tanh>(%6, %17)
)");
  EXPECT_EQ(toy.after("cut_stages", "^pipeline|^ [a-z]|= activation|all_reduce", Show::kTypes), R"(
pipeline rank 0
stage 0: embedding to mlp
forward:
%25:[1,4,8] = all_reduce<tp>(%25:[1,4,8])
%7:[1,4,16] = activation<gelu_tanh>(%6:[1,4,16])
%26:[1,4,8] = all_reduce<tp>(%26:[1,4,8])
backward:
%19:[1,4,16] = activation_grad<gelu_tanh>(%6:[1,4,16], %17:[1,4,16])
%28:[1,4,8] = all_reduce<tp>(%28:[1,4,8])
pipeline rank 1
stage 1: head
backward:
%27:[1,4,8] = all_reduce<tp>(%27:[1,4,8])
)");
}

}  // namespace
}  // namespace weft::test
