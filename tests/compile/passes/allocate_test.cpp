#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(Allocate, ScratchBuffersThatAreNeverAliveTogetherShareTheirBytes) {
  Toy toy;
  EXPECT_EQ(toy.after("assign_handles", "^   (%|logits)"), R"(
)");
  // The first two are saved values that lie in gradients.
  EXPECT_EQ(toy.after("allocate", "^  (saved|scratch).*slots|^   (%|logits)"), R"(
%6 at 0, 512 bytes
%10 at 512, 128 bytes
scratch: slots of 2304 bytes at 44544
%23 at 2048, 128 bytes
%17 at 0, 512 bytes
%19 at 512, 512 bytes
logits at 0, 2048 bytes
saved of stage 0: slots of 768 bytes at 46848
%2 at 0, 128 bytes
%7 at 256, 512 bytes
)");
}

}  // namespace
}  // namespace weft::test
