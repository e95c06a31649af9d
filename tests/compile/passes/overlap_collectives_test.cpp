#include "program/verify.hpp"
#include "tests/compile/passes/toy.hpp"

namespace weft::test {
namespace {

Toy on_two_gpus(const char* sequence, const ModelSpec& model = toy_model()) {
  return Toy(2, {{"parallel.tp", {"2"}}, {"parallel.sequence", {sequence}}}, model, DeviceKind::kCuda);
}

std::string backward_of(Toy toy) {
  const std::string both = toy.after("overlap_collectives", "backward:|<tp>|product");
  return both.substr(both.find("\nbackward:"));
}

TEST(OverlapCollectives, ReducesAnInputsGradientBesideTheWeights) {
  EXPECT_EQ(backward_of(on_two_gpus("false")), R"(
backward:
logits = product(%10, weights.2+256)
all_logit_stats = all_gather<tp>(logit_stats)
%27 = product(logits, weights.2+256)
start %27 = all_reduce<tp>(%27)
gradients.2+512 = product(logits, %10) + gradients.2+512
finish %27 = all_reduce<tp>(%27)
%19 = product<abm,mi->abi, gelu's gradient>(%27, weights.2, %6)
%28 = product(%19, weights.1+1024)
start %28 = all_reduce<tp>(%28)
gradients.2 = product(%27, %7) + gradients.2
gradients.1+2048, gradients.0 = product<abm,abi->mi, sums of lhs>(%19, %25) + gradients.1+2048, gradients.0
finish %28 = all_reduce<tp>(%28)
)");
}

TEST(OverlapCollectives, GathersASavedShardAgainBesideTheInputsGradient) {
  const ModelSpec llama = describe_model(Config(R"({"model_type": "llama", "vocab_size": 64, "hidden_size": 8,
      "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2})",
                                                "config.json"));
  EXPECT_EQ(backward_of(on_two_gpus("true", llama)), R"(
backward:
%81 = all_gather<tp>(%35)
logits = product(%81, weights.4)
all_logit_stats = all_gather<tp>(logit_stats)
%41 = product(logits, weights.4)
start %82 = reduce_scatter<tp>(%41)
gradients.4 = product(logits, %81) + gradients.4
finish %82 = reduce_scatter<tp>(%41)
start %83 = all_gather<tp>(%74)
start %84 = all_gather<tp>(%24)
finish %83 = all_gather<tp>(%74)
%45 = product(%83, weights.3+512)
%53 = product(%47, weights.3)
start %85 = reduce_scatter<tp>(%53)
gradients.3+1024 = product(%83, %30) + gradients.3+1024
finish %84 = all_gather<tp>(%24)
finish %85 = reduce_scatter<tp>(%53)
start %86 = all_gather<tp>(%74)
gradients.3 = product(%47, %84) + gradients.3
start %87 = all_gather<tp>(%4)
finish %86 = all_gather<tp>(%74)
%57 = product(%86, weights.2+768)
%71 = product(%68, weights.2)
start %88 = reduce_scatter<tp>(%71)
gradients.2+1536 = product(%86, %18) + gradients.2+1536
finish %87 = all_gather<tp>(%4)
finish %88 = reduce_scatter<tp>(%71)
start %89 = all_gather<tp>(%74)
gradients.2 = product(%68, %87) + gradients.2
finish %89 = all_gather<tp>(%74)
)");
}

TEST(OverlapCollectives, TheVerifierFindsAFinishThatComesTooLate) {
  Toy toy = on_two_gpus("false");
  Program& program = toy.compilation.run_through("overlap_collectives").program;
  InstructionList& list = program.pp_ranks[0].stages[0].backward;
  const auto finish = std::ranges::find_if(list, [](const Instruction& own) {
    return std::holds_alternative<Collective>(own) && std::get<Collective>(own).timing == Timing::kFinish;
  });
  ASSERT_NE(finish, list.end());
  std::rotate(finish, finish + 1, list.end());
  EXPECT_THAT([&] { verify_overlap(program); },
              testing::ThrowsMessage<std::exception>(HasSubstr("touches what a collective")));
}

}  // namespace
}  // namespace weft::test
