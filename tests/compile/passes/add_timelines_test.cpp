#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

TEST(AddTimelines, PassesGetTheirMessagesAndWaits) {
  Toy toy(2, {{"parallel.pp", {"2"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("add_epilogues", "timeline: \\w"), R"(?)");
  EXPECT_EQ(toy.after("add_timelines", "timeline: \\w"), R"(?)");
}

}  // namespace
}  // namespace weft::test
