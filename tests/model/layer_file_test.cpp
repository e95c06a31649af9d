#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

constexpr const char* kStart =
    "vocabulary = 50\n[[layer]]\nname = 'words'\ntype = 'embedding'\nwidth = 8\n";  // 5 lines
constexpr const char* kHead = "\n[[layer]]\nname = 'head'\ntype = 'head'\n";

class LayerFiles : public ::testing::Test {
 protected:
  PlannedJob plan(const std::string& text, int ranks = 1, const FlagValues& flags = {}) {
    return planned(Config::read(scratch.write("model.toml", text)).text(), ranks, flags);
  }
  std::string refusal(const std::string& text) {
    return message_of([&] { plan(text); });
  }
  /// The layer's name is on line 7, and its other keys start on line 8.
  std::string with_layer(const std::string& keys, const std::string& rest = "") {
    return refusal(kStart + ("[[layer]]\nname = 'mine'\n" + keys) + kHead + rest);
  }

  Scratch scratch;
};

std::vector<std::string> ops_of(const Graph& graph, const std::string& layer) {
  std::vector<std::string> ops;
  for (const Node& node : graph.nodes) {
    if (graph.layer_of(node) == layer) ops.push_back(to_string(*node.op));
  }
  return ops;
}

TEST_F(LayerFiles, GroupsRepeatAndNestAndNameTheirTensors) {
  const PlannedJob job = plan(std::string(kStart) + R"(
    [[layer]]
    name = "outer"
    type = "pair"
    repeat = 2
    sizes = { wide = 4 }
    [[group.pair]]
    name = "inner"
    type = "unit"
    repeat = "wide / 2"
    [[group.unit]]
    name = "mlp"
    type = "mlp"
    width = "3 * wide")" + kHead);
  EXPECT_THAT(job.forward.layers, ElementsAre("words", "outer.0.inner.0.mlp", "outer.0.inner.1.mlp",
                                              "outer.1.inner.0.mlp", "outer.1.inner.1.mlp", "head"));
  EXPECT_EQ(job.tensors.at(1).name, "outer.0.inner.0.mlp.up_proj.weight");
  EXPECT_EQ(job.parameter_count(), 2 * 50 * 8 + 4 * 2 * 8 * 12);
}

TEST_F(LayerFiles, FunctionsRunBeforeAndAfterOneLayer) {
  const PlannedJob job = plan(
      kStart +
      std::string(
          "[[layer]]\nname = 'mine'\ntype = 'rms_norm'\nbefore = ['relu', 'exp']\nafter = 'tanh'\nresidual = true") +
      kHead);
  EXPECT_THAT(ops_of(job.forward, "mine"),
              ElementsAre("activation<relu>", "function<exp>", HasSubstr("norm"), "activation<tanh>", "add"));
}

TEST_F(LayerFiles, ALayerThatRunsTwiceHasOneSetOfWeightsAndAFrozenOneNoGradient) {
  FlagValues flags = layout(1, 3);
  flags["parallel.partition"] = {"customized"};
  const PlannedJob job = planned(Config::read(source_path("jobs/models/layers/shared-layers.toml")).text(), 3, flags);
  EXPECT_EQ(job.parameter_count(), 256 * 48 + 96 * 48 + (48 + 4 * 48 * 48 + 8 * 48 * 48) + 48 + 256 * 49);
  EXPECT_EQ(job.training.pp_ranks[2].stages[0].layers_text(), "gate#2.both to head");
  for (const ParameterShard& shard : job.training.pp_ranks[0].parameters) {
    EXPECT_EQ(shard.gradient.present(), shard.parameter.name != "words.weight");
  }
  for (const Instruction& instruction : job.training.pp_ranks[0].stages[0].backward) {
    EXPECT_NE(std::get<Compute>(instruction).op->name(), "embedding_grad");
  }
}

TEST_F(LayerFiles, ParametersAreCountedWithoutAllocating) {
  const std::string text =
      "vocabulary = 50\n[[layer]]\nname = 'words'\ntype = 'embedding'\nwidth = 65536\n[[layer]]\nname = 'wide'\ntype = "
      "'linear'\nrepeat = 500";
  EXPECT_EQ(plan(text + kHead).parameter_count(), (500 * int64_t{65536} + 100) * 65536);
}

TEST_F(LayerFiles, AMistakeIsRefusedWithItsLine) {
  EXPECT_THAT(with_layer("type = 'liner'"),
              HasSubstr(R"(model.toml:8: there is no type "liner"; the nearest is linear)"));
  EXPECT_THAT(with_layer("type = 'linear'\nwidht = 3"),
              HasSubstr("model.toml:9: widht is not a key here; the nearest is width"));
  EXPECT_THAT(with_layer("type = 'relu'\ninput = 'word'"),
              HasSubstr(R"(model.toml:9: there is no layer "word"; the nearest is words)"));
  EXPECT_THAT(with_layer("type = 'relu'\ninput = 'head'"),
              HasSubstr("model.toml:9: head has not run yet, so taking it here makes a cycle"));
  EXPECT_THAT(with_layer("type = 'a'", "[[group.a]]\nname = 'x'\ntype = 'b'\n[[group.b]]\nname = 'y'\ntype = 'a'"),
              HasSubstr("model.toml:17: type makes a cycle: group a contains itself"));
  EXPECT_THAT(with_layer("type = 'linear'\nwidth = 9\nresidual = true"),
              HasSubstr("model.toml:6: mine: its output is fp32[8,16,9], but its residual is fp32[8,16,8]"));
  EXPECT_THAT(
      with_layer("type = 'linear'\nwidth = 9\n[[layer]]\nname = 'sum'\ntype = 'add'\ninput = ['mine', 'words']"),
      HasSubstr("model.toml:10: sum (add): shapes [8,16,9] and [8,16,8] do not match"));
  EXPECT_THAT(with_layer("type = 'linear'\nshare = 'words'"),
              HasSubstr("model.toml:6: mine (linear): needs words.weight as [out 8, in 8]"));
  EXPECT_THAT(with_layer("type = 'mlp'\nshare = 'words'"), HasSubstr("has none of the same names"));
  EXPECT_THAT(with_layer("type = 'attention'\nheads = 3"),
              HasSubstr("model.toml:9: heads must divide the input's width, 8"));
  EXPECT_THAT(with_layer("type = 'attention'\nheads = 2\nrope = { rope_type = 'spiral' }"),
              HasSubstr("model.toml:10: rope is wrong: rope_parameters.rope_type"));
  EXPECT_THAT(with_layer("type = 'attention'\nheads = 2\nrope = { theta = 5 }"),
              HasSubstr("the nearest is rope_theta"));
  EXPECT_THAT(with_layer("type = 'attention'"), HasSubstr("model.toml:6: heads is missing"));
  EXPECT_THAT(with_layer("type = 'linear'\nwidth = '2 * hiden'", "[sizes]\nhidden = 4"),
              HasSubstr("the nearest is hidden"));
  EXPECT_THAT(with_layer("type = 'relu'\nbefore = 'linear'"), HasSubstr("model.toml:9: linear has parameters"));
  EXPECT_THAT(with_layer("type = 'relu'\ninput = 'batch.tokens'\nresidual = 'words'"),
              HasSubstr("is given the batch's ids"));
  EXPECT_THAT(with_layer("type = 'embedding'\ninput = 'batch.positions'\nwidth = 8"),
              HasSubstr("model.toml:2: nothing takes the output of words"));
  EXPECT_THAT(with_layer("type = 'relu'\n[[layer]]\nname = 'mine'\ntype = 'relu'"),
              HasSubstr("model.toml:10: there is already a layer named mine"));
  EXPECT_THAT(with_layer("type = 'attention'\nheads = 1\n[[layer]]\nname = 'mine.v_proj'\ntype = 'rms_norm'"),
              HasSubstr("model.toml:10: mine.v_proj"));
  EXPECT_THAT(with_layer("type = 'mlp'\nwidth = 8\n[[layer]]\nname = 'mine.up_proj'\ntype = 'linear'"),
              HasSubstr("a tensor of the same name"));
  EXPECT_THAT(refusal(kStart), HasSubstr("must end in a head"));
  EXPECT_THAT(refusal("order = ['words', 'split', 'split', 'head']\n" + std::string(kStart) + kHead),
              HasSubstr("model.toml:1: this split leaves a stage empty"));
  EXPECT_THAT(refusal("order = ['words']\n" + std::string(kStart) + kHead), HasSubstr("head is not in order"));
  EXPECT_THAT(refusal("[layer]\nname = 'words'"), HasSubstr("in double brackets"));
}

TEST_F(LayerFiles, SizeNestingAndRepeatsHaveLimits) {
  EXPECT_THAT(with_layer("type = 'relu'\nrepeat = 5000"), HasSubstr("from 1 to 4,096"));
  const auto nested = [](int depth, int repeat) {
    std::string groups;
    for (int i = 0; i < depth; ++i) {
      groups += fmt::format("[[group.g{}]]\nname = 'x'\nrepeat = {}\ntype = '{}'\n", i, repeat,
                            i + 1 < depth ? fmt::format("g{}", i + 1) : "relu");
    }
    return groups;
  };
  EXPECT_EQ(with_layer("type = 'g0'", nested(16, 1)), "(nothing was thrown)");
  EXPECT_THAT(with_layer("type = 'g0'", nested(17, 1)), HasSubstr("over 16 deep"));
  EXPECT_THAT(with_layer("type = 'g0'", nested(8, 4096)), HasSubstr("over 16,384 layers"));
  EXPECT_THAT(refusal(std::string(1 << 20, '#') + "\n"), HasSubstr("1.0 MiB"));
}

}  // namespace
}  // namespace weft::test
