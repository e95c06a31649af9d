#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(QuantizeProducts, EachValueIsRoundedOnceAndSavedRounded) {
  Toy toy(1, {{"train.precision", {"fp8"}}, {"train.batch", {"1"}}});
  EXPECT_EQ(toy.after("quantize_products", "quantize|fp8|activation"), R"(
%2.fp8, %2.scales, %2'.fp8, %2'.scales = quantize<runs, both ways>(%2)
weights.1.fp8, weights.1.scales = quantize<blocks>(weights.1)
%6 = fp8_product(%2.fp8, weights.1.fp8, weights.0, %2.scales, weights.1.scales)
%7.fp8, %7.scales, %7'.fp8, %7'.scales = quantize<gelu_tanh, runs, both ways>(%6)
weights.1.fp8, weights.1.scales = quantize<blocks>(weights.1+512)
%10 = fp8_product(%7.fp8, weights.1.fp8, %7.scales, weights.1.scales) + %2
%23.fp8, %23.scales, %23'.fp8, %23'.scales = quantize<runs, both ways>(%23)
weights.1'.fp8, weights.1'.scales = quantize<blocks, transposed>(weights.1+512)
%17 = fp8_product(%23.fp8, weights.1'.fp8, %23.scales, weights.1'.scales)
gradients.1+1024 = fp8_product(%23'.fp8, %7'.fp8, %23'.scales, %7'.scales) + gradients.1+1024
%19 = activation_grad<gelu_tanh>(%6, %17)
%19.fp8, %19.scales, %19'.fp8, %19'.scales = quantize<runs, both ways>(%19)
weights.1'.fp8, weights.1'.scales = quantize<blocks, transposed>(weights.1)
%23 = fp8_product(%19.fp8, weights.1'.fp8, %19.scales, weights.1'.scales) + %23
gradients.1 = fp8_product(%19'.fp8, %2'.fp8, %19'.scales, %2'.scales) + gradients.1
)");
}

TEST(QuantizeProducts, AGatedActivationAndItsGradientsAreNeverWrittenInBf16) {
  Toy toy(1, {{"train.precision", {"fp8"}}, {"train.batch", {"1"}}}, one_block_model());
  EXPECT_EQ(toy.after("quantize_products", "silu"), R"(
%36.fp8, %36.scales, %36'.fp8, %36'.scales = quantize<silu, runs, both ways>(%33 by 32, %33+32 by 32)
%53.fp8, %53.scales, %53'.fp8, %53'.scales = quantize<silu's gradient, runs, both ways>(%33 by 32, %33+32 by 32, %51)
)");
}

TEST(QuantizeProducts, WeightsAreRoundedOnceForSeveralMicrobatches) {
  Toy toy(1, {{"train.precision", {"fp8"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("add_moves", "quantize<blocks"), R"(
0F0 at 0: rounded_weights, rounded_weights+4096, rounded_weights+10752, rounded_weights+11776 = quantize<blocks, both ways>(weights.1)
0F0 at 0: rounded_weights+4608, rounded_weights+5632, rounded_weights+6144, rounded_weights+10240 = quantize<blocks, both ways>(weights.1+512)
)");
}

TEST(QuantizeProducts, Zero3GathersThemPacked) {
  Toy toy(2, {{"train.precision", {"fp8"}}, {"train.batch", {"2"}}, {"parallel.zero", {"3"}}}, one_block_model());
  EXPECT_EQ(toy.after("add_moves", "0F0.*(pack_fp8|start.*fp8)", Show::kTypes), R"(
0F0 at 0: weights.2[own]:fp8[264] = pack_fp8(own_weights.2:bf16[256])
0F0 at 0: start weights.2:fp8[528] = all_gather<dp>(weights.2[own]:fp8[264])
0F0 at 1: weights.3[own]:fp8[264] = pack_fp8(own_weights.3:bf16[256])
0F0 at 1: start weights.3:fp8[528] = all_gather<dp>(weights.3[own]:fp8[264])
0F0 at 16: weights.3[own]:fp8[264] = pack_fp8(own_weights.3:bf16[256])
0F0 at 16: start weights.3:fp8[528] = all_gather<dp>(weights.3[own]:fp8[264])
)");
}

}  // namespace
}  // namespace weft::test
