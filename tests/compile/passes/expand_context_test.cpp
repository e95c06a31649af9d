#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(ExpandContext, GathersKeysAndValuesInBothPassesAndScattersTheirGradients) {
  Toy toy(2, {{"parallel.cp", {"2"}}}, one_block_model());
  EXPECT_EQ(toy.after("expand_context", "ward:|<cp>|= attention|reorder<"), R"(
forward:
keys_and_values = all_gather<cp>(keys_and_values)
keys_and_values = reorder<to positions>(keys_and_values)
%24, %25 = attention<scale 0.35355338, early piece>(%13, keys_and_values by 16, keys_and_values+32 by 16, key_segments, rows)
%24+32, %25+4 = attention<scale 0.35355338, late piece>(%13+32, keys_and_values by 16, keys_and_values+32 by 16, key_segments, rows)
backward:
keys_and_values = all_gather<cp>(keys_and_values)
keys_and_values = reorder<to positions>(keys_and_values)
%77 by 24, their_gradients by 16, their_gradients+32 by 16 = attention_grad<scale 0.35355338, early piece>(%13, keys_and_values by 16, keys_and_values+32 by 16, key_segments, rows, %24, %25, %63)
%77+96 by 24, their_gradients by 16, their_gradients+32 by 16 = attention_grad<scale 0.35355338, late piece>(%13+32, keys_and_values by 16, keys_and_values+32 by 16, key_segments, rows, %24+32, %25+4, %63+32)
their_gradients = reorder<to places>(their_gradients)
keys_and_values = reduce_scatter<cp>(their_gradients)
)");
}

}  // namespace
}  // namespace weft::test
