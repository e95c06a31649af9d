#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(InsertReshards, APartialSumIsReducedBeforeAnOpThatNeedsItWhole) {
  Toy toy(2, {{"parallel.tp", {"2"}}});
  EXPECT_EQ(toy.after("add_backward", "down.weight\\)|= add\\(", Show::kTypes), R"(
%9: [1,4,8] = product(%7, down.weight)
%10: [1,4,8] = add(%2, %9)
%17: [1,4,32] = product(%15, down.weight)
%23: [1,4,8] = add(%15, %21)
)");
  EXPECT_EQ(toy.after("insert_reshards", "down.weight\\)|= add\\(|reshard", Show::kTypes), R"(
%25: [1,4,8]{R,R,R} = reshard<all_reduce>(%2)
%9: [1,4,8]{R,R,R+P(tp)} = product(%7, down.weight)
%26: [1,4,8]{R,R,R} = reshard<all_reduce>(%9)
%10: [1,4,8]{R,R,R} = add(%25, %26)
%27: [1,4,8]{R,R,R} = reshard<all_reduce>(%15)
%17: [1,4,32]{R,R,tp} = product(%27, down.weight)
%28: [1,4,8]{R,R,R} = reshard<all_reduce>(%21)
%23: [1,4,8]{R,R,R} = add(%27, %28)
)");
}

}  // namespace
}  // namespace weft::test
