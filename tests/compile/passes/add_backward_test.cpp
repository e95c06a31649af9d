#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AddBackward, EachOpGivesItsInputsGradients) {
  Toy toy;
  EXPECT_EQ(toy.after("build", "^forward| = "), R"(
forward embedding:
%2 = embedding(embed, tokens)
forward mlp:
%4 = product(%2, up.weight)
%6 = add_bias(%4, up.bias)
%7 = activation<gelu_tanh>(%6)
%9 = product(%7, down.weight)
%10 = add(%2, %9)
forward head:
%13 = head_loss(%10, head, targets)
)");
  EXPECT_EQ(toy.after("add_backward", "^(forward|backward|weights) | = "), R"(
forward embedding:
%2 = embedding(embed, tokens)
forward mlp:
%4 = product(%2, up.weight)
%6 = add_bias(%4, up.bias)
%7 = activation<gelu_tanh>(%6)
%9 = product(%7, down.weight)
%10 = add(%2, %9)
backward head:
%14, %15, %16 = head_loss<with gradients>(%10, head, targets)
backward mlp:
%17 = product(%15, down.weight)
%18 = product(%15, %7)
%19 = activation_grad<gelu_tanh>(%6, %17)
%20 = bias_grad(%19)
%21 = product(%19, up.weight)
%22 = product(%19, %2)
%23 = add(%15, %21)
backward embedding:
%24 = embedding_grad(tokens, %23)
)");
}

TEST(AddBackward, AZeroBubbleScheduleSetsTheWeightsGradientsApart) {
  Toy toy(2, {{"parallel.pp", {"2"}}, {"parallel.schedule", {"zb-h1"}}});
  EXPECT_EQ(toy.after("add_backward", "^(backward|weights) |product"), R"(
%4 = product(%2, up.weight)
%9 = product(%7, down.weight)
backward head:
backward mlp:
%17 = product(%15, down.weight)
weights mlp:
%18 = product(%15, %7)
backward mlp:
weights mlp:
backward mlp:
%21 = product(%19, up.weight)
weights mlp:
%22 = product(%19, %2)
backward mlp:
weights embedding:
)");
}

}  // namespace
}  // namespace weft::test
