#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AddTimelines, PassesGetTheirMessagesAndWaits) {
  Toy toy(2, {{"parallel.pp", {"2"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("add_epilogues", "timeline: \\w"), R"(
)");
  EXPECT_EQ(toy.after("add_timelines", "timeline: \\w"), R"(
timeline: 0F0
  0: send forward-out 0 to rank 1
  0F1
  0: send forward-out 1 to rank 1
  0: receive backward-in 0 from rank 1
  0: wait backward-in 0
  0B0
  0: receive backward-in 1 from rank 1
  0: wait backward-in 1
  0B1
  0: wait forward-out 0
  0: wait forward-out 1
  update
timeline: 1: receive forward-in 0 from rank 0
  1: wait forward-in 0
  1F0
  1: receive forward-in 1 from rank 0
  1B0
  1: send backward-out 0 to rank 0
  1: wait forward-in 1
  1F1
  1B1
  1: send backward-out 1 to rank 0
  1: wait backward-out 0
  1: wait backward-out 1
  update
)");
}

}  // namespace
}  // namespace weft::test
