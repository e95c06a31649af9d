#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(FuseRotations, QueriesAndKeysAreNormalisedAndRotatedInOneOp) {
  Toy toy(1, {}, one_block_model());
  EXPECT_EQ(toy.after("fuse", "rope(_grad)?[<(]|= norm<.*[qk]_norm"), R"(?)");
  EXPECT_EQ(toy.after("fuse_rotations", "rope(_grad)?[<(]|= norm<.*[qk]_norm"), R"(?)");
}

}  // namespace
}  // namespace weft::test
