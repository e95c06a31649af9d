#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(MergeProducts, QueriesKeysAndValuesBecomeColumnsOfOneProduct) {
  Toy toy(1, {}, one_block_model());
  EXPECT_EQ(toy.after("expand_head", "product<abi,mn", Show::kTypes), R"(
%7:[1,4,1,1,8] = product(%4:[1,4,8], weights.2:[1,1,8,8])
%15:[1,4,1,8] = product(%4:[1,4,8], weights.2+256:[1,8,8])
%21:[1,4,1,8] = product(%4:[1,4,8], weights.2+512:[1,8,8])
)");
  EXPECT_EQ(toy.after("merge_products", "\\[4,24\\] = product|= attention<", Show::kTypes), R"(
%7:[4,24] = product(%4:[4,8], weights.2:[24,8])
%24:[1,4,1,1,8], %25:[1,1,1,4] = attention<scale 0.35355338>(%13:[1,4,1,1,8], %19:[1,4,1,8], %7+64:[1,4,1,8] by 24, segments:int32[1,4], rows:int32[1])
)");
}

}  // namespace
}  // namespace weft::test
