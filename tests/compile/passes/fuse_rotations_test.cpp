#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(FuseRotations, QueriesAndKeysAreNormalisedAndRotatedInOneOp) {
  Toy toy(1, {}, one_block_model());
  EXPECT_EQ(toy.after("fuse", "rope(_grad)?[<(]|= norm<.*[qk]_norm"), R"(
%9, %10 = norm<rms, eps 1e-06>(%7, q_norm.weight)
%13 = rope(%9, rotary_table, positions)
%17, %18 = norm<rms, eps 1e-06>(%15, k_norm.weight)
%19 = rope(%17, rotary_table, positions)
%70 = rope<inverse>(%66, rotary_table, positions)
%76 = rope<inverse>(%65, rotary_table, positions)
)");
  EXPECT_EQ(toy.after("fuse_rotations", "rope(_grad)?[<(]|= norm<.*[qk]_norm"), R"(
%13, %19, %10, %18 = normed_rope<eps 1e-06>(%7, rotary_table, positions, %15, q_norm.weight, k_norm.weight)
%71, %77, %72, %78 = normed_rope_grad(%66, rotary_table, positions, %65, k_norm.weight, q_norm.weight, %15, %7, %18, %10)
)");
}

}  // namespace
}  // namespace weft::test
