#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AddEpilogues, OnAGpuAProductTakesInItsGelu) {
  Toy toy(1, {}, toy_model(), DeviceKind::kCuda);
  EXPECT_EQ(toy.after("merge_products", "gelu|bias_grad"), R"(
%7 = activation<gelu_tanh>(%6)
%19 = activation_grad<gelu_tanh>(%6, %17)
gradients.0 = bias_grad(%19) + gradients.0
)");
  EXPECT_EQ(toy.after("add_epilogues", "gelu|bias_grad"), R"(
%6, %7 = product<abi,mi->abm, gelu>(%2, weights.1+2048, weights.0)
%19 = product<abm,mi->abi, gelu's gradient>(%23, weights.2, %6)
)");
}

}  // namespace
}  // namespace weft::test
