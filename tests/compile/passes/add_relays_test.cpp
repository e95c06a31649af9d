#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

/// The head reads the embedding too.
ModelSpec with_long_skip() {
  ModelSpec model = toy_model();
  model.layers[2].build = [head = model.layers[2].build](LayerBuilder& b, ValueId x) {
    return head(b, b.add(x, b.output_of(0)));
  };
  return model;
}

TEST(AddRelays, AStagePassesOnAValueThatSkipsIt) {
  Toy toy(3, {{"parallel.pp", {"3"}}}, with_long_skip());
  EXPECT_EQ(toy.after("fuse_rotations", "^forward|relay|head_loss|down.weight\\)"), R"(
forward embedding:
forward mlp:
%10 = product(%7, down.weight) + %2
forward head:
%15, %16, %17 = head_loss<with gradients>(%11, head, targets)
%19 = product(%16, down.weight)
)");
  EXPECT_EQ(toy.after("add_relays", "^forward|relay|head_loss|down.weight\\)"), R"(
forward embedding:
forward mlp:
%10 = product(%7, down.weight) + %2
%27 = relay(%2)
forward head:
%15, %16, %17 = head_loss<with gradients>(%11, head, targets)
%19 = product(%16, down.weight)
)");
}

}  // namespace
}  // namespace weft::test
