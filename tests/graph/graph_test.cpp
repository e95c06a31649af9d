#include "graph/autodiff.hpp"
#include "graph/ops/product.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

TEST(Graph, AnOpRefusesInputsThatDoNotFit) {
  EXPECT_THAT(
      message_of([] { output_types(Product("ab", "cb", "ac"), {{DType::kF32, {2, 3}}, {DType::kF32, {4, 5}}}); }),
      HasSubstr("needs inputs shaped ab, cb, where equal letters are equal sizes, but got [2,3], [4,5]"));
  EXPECT_THAT(message_of([] { Product("abc", "bd", "acd"); }), HasSubstr("not one matrix product"));
}

/// x -> two outputs, of which the gradient rule looks only at the first.
struct Forgetful final : Op {
  [[nodiscard]] std::string_view name() const override { return "forgetful"; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"n"}, {"n", "n"}, {DType::kF32, DType::kF32}};
  }
  void differentiate(Gradient& gradient) const override { gradient.give(0, gradient.incoming(0)); }
};

TEST(Autodiff, AnOpMayNotIgnoreTheGradientOfAnOutput) {
  Graph graph;
  graph.layers = {"only"};
  graph.parameters.push_back({"w", {{"n", 3}}, {}, {}});
  const ValueId weight = graph.add_value({{DType::kF32, {3}}, Source::kParameter, 0});
  const ValueId seed = graph.add_input({"seed", DType::kF32}, {3});
  const Values outputs = Builder(graph).emit_all(Forgetful(), {weight});
  graph.result = outputs[0];
  EXPECT_EQ(differentiate(graph, seed).gradients.size(), 1);
  graph.result = outputs[1];
  EXPECT_THAT(message_of<Error>([&] { differentiate(graph, seed); }), HasSubstr("forgetful"));
}

}  // namespace
}  // namespace weft::test
