#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(Recompute, TheBackwardPassMakesWhatItReadsAgain) {
  Toy toy(1, {{"memory.recompute", {"full"}}});
  EXPECT_EQ(toy.after("insert_reshards", " mlp:|up\\.\\w+\\)|activation"), R"(
forward mlp:
%4 = product(%2, up.weight)
%6 = add_bias(%4, up.bias)
%7 = activation<gelu_tanh>(%6)
backward mlp:
%19 = activation_grad<gelu_tanh>(%6, %17)
%21 = product(%19, up.weight)
)");
  EXPECT_EQ(toy.after("recompute", " mlp:|up\\.\\w+\\)|activation"), R"(
forward mlp:
%4 = product(%2, up.weight)
%6 = add_bias(%4, up.bias)
%7 = activation<gelu_tanh>(%6)
backward mlp:
%25 = product(%2, up.weight)
%26 = add_bias(%25, up.bias)
%27 = activation<gelu_tanh>(%26)
%19 = activation_grad<gelu_tanh>(%26, %17)
%21 = product(%19, up.weight)
)");
}

}  // namespace
}  // namespace weft::test
