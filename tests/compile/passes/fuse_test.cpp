#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(Fuse, AProductTakesInItsBiasAndTheResidual) {
  Toy toy;
  EXPECT_EQ(toy.after("recompute", "(up|down)\\.\\w+\\)|= add"), R"(
%4 = product(%2, up.weight)
%6 = add_bias(%4, up.bias)
%9 = product(%7, down.weight)
%10 = add(%2, %9)
%17 = product(%15, down.weight)
%21 = product(%19, up.weight)
%23 = add(%15, %21)
)");
  EXPECT_EQ(toy.after("fuse", "(up|down)\\.\\w+\\)|= add"), R"(
%6 = product(%2, up.weight, up.bias)
%10 = product(%7, down.weight) + %2
%17 = product(%15, down.weight)
%23 = product(%19, up.weight) + %15
)");
}

}  // namespace
}  // namespace weft::test
