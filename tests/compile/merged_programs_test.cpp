// The passes that save kernels and bytes: what each leaves of a model's four blocks.
#include "graph/ops/product.hpp"
#include "program/verify.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

constexpr int kBlocks = 4;
constexpr const char* kBiasedQwen3 = R"({"model_type": "qwen3", "vocab_size": 101, "hidden_size": 32, "head_dim": 8,
    "intermediate_size": 40, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2,
    "attention_bias": true, "max_position_embeddings": 32})";

std::vector<Compute> all_of_op(const InstructionList& list, std::string_view op) {
  std::vector<Compute> found;
  for (const Instruction& instruction : list) {
    const auto* compute = std::get_if<Compute>(&instruction);
    if (compute != nullptr && compute->op->name() == op) found.push_back(*compute);
  }
  return found;
}

int with_epilogue(const InstructionList& list, Epilogue epilogue) {
  return static_cast<int>(std::ranges::count(all_of_op(list, "product"), epilogue, [](const Compute& product) {
    return static_cast<const Product&>(*product.op).epilogue();
  }));
}

Program for_gpus(const char* config, DType precision, int tp = 1, const Policy& policy = {}) {
  const Mesh mesh = Mesh::for_training(1, tp, 1);
  const Graph graph = build_graph(describe_model(Config(config, "a test")),
                                  {Purpose::kTraining, 2, 16, precision, policy.vocabulary_multiple(mesh)});
  return compile(graph, make_plan(graph, mesh, {1, DeviceKind::kCuda}, policy), Passes::kForwardAndBackward);
}

TEST(Merging, ABlockHasFourProductsForwardAndEightBack) {
  const std::vector<FlagValues> layouts{
      {}, {{"parallel.tp", {"2"}}, {"parallel.sequence", {"true"}}}, {{"parallel.zero", {"3"}}}};
  for (const char* config : {kTinyGpt2, kTinyLlama, kBiasedQwen3}) {
    for (const FlagValues& flags : layouts) {
      const Stage stage = planned(config, 2, flags).training.pp_ranks[0].stages[0];
      EXPECT_EQ(all_of_op(stage.forward, "product").size(), 4 * kBlocks) << config;
      EXPECT_EQ(all_of_op(stage.backward, "product").size(), 8 * kBlocks + 3) << config;  // and the head's
    }
  }
}

TEST(Merging, RecomputedProductsAndBiasesGradientsAreMergedToo) {
  const Stage stage = planned(kBiasedQwen3, 1, {{"memory.recompute", {"full"}}}).training.pp_ranks[0].stages[0];
  EXPECT_EQ(all_of_op(stage.backward, "product").size(), (8 + 2) * kBlocks + 3);
  EXPECT_EQ(all_of_op(stage.backward, "bias_grad").size(), 2 * kBlocks);
}

TEST(Merging, RopeAttentionAndTheGateWorkInTheMergedBuffer) {
  const Stage stage = planned(kTinyLlama, 1).training.pp_ranks[0].stages[0];
  const int merged = all_of_op(stage.forward, "product").front().outputs[0].buffer;
  const std::vector<Compute> ropes = all_of_op(stage.forward, "rope");
  ASSERT_EQ(ropes.size(), kBlocks);
  EXPECT_EQ(all_of_op(stage.backward, "rope").size(), kBlocks);
  for (const Operand& rotated : ropes.front().outputs) EXPECT_EQ(rotated.buffer, merged);
  for (const int input : {0, 1, 2})
    EXPECT_EQ(all_of_op(stage.forward, "attention").front().inputs[input].buffer, merged);
  const Compute gate = all_of_op(stage.forward, "activation").front();
  EXPECT_EQ(gate.inputs[0].buffer, gate.inputs[1].buffer);
}

TEST(Merging, TheNormsOfHeadsJoinTheirRope) {
  const Stage stage = planned(kBiasedQwen3, 1).training.pp_ranks[0].stages[0];
  EXPECT_EQ(all_of_op(stage.forward, "normed_rope").size(), kBlocks);
  EXPECT_EQ(all_of_op(stage.backward, "normed_rope_grad").size(), kBlocks);
  EXPECT_EQ(all_of_op(stage.forward, "norm").size(), 2 * kBlocks + 1);
}

TEST(Merging, TheLossIsOneKernelUnlessItsClassesAreSplit) {
  EXPECT_EQ(all_of_op(planned(kTinyLlama, 1).training.pp_ranks[0].stages[0].backward, "logit_stats").size(), 0);
  EXPECT_EQ(
      all_of_op(planned(kTinyLlama, 2, layout(2, 1)).training.pp_ranks[0].stages[0].backward, "logit_stats").size(), 1);
}

TEST(Epilogues, OnAGpuInBf16ProductsTakeInGelusAndBiasesGradients) {
  const Stage stage = for_gpus(kTinyGpt2, DType::kBF16).pp_ranks[0].stages[0];
  EXPECT_EQ(with_epilogue(stage.forward, Epilogue::kGelu), kBlocks);
  EXPECT_EQ(with_epilogue(stage.backward, Epilogue::kGeluGradient), kBlocks);
  EXPECT_EQ(with_epilogue(stage.backward, Epilogue::kRhsSums), 4 * kBlocks);
  EXPECT_EQ(with_epilogue(for_gpus(kBiasedQwen3, DType::kBF16).pp_ranks[0].stages[0].backward, Epilogue::kLhsSums),
            2 * kBlocks);
  EXPECT_EQ(with_epilogue(for_gpus(kTinyGpt2, DType::kF32).pp_ranks[0].stages[0].forward, Epilogue::kGelu), 0);
}

TEST(Epilogues, RanksThatRepeatAProductMayNotChooseItsKernelByTime) {
  EXPECT_FALSE(for_gpus(kBiasedQwen3, DType::kBF16, 2).target.repeats_products);
  EXPECT_TRUE(for_gpus(kBiasedQwen3, DType::kBF16, 4).target.repeats_products);  // it has two key heads
}

TEST(FirstTerms, NothingButABlocksPaddingIsZeroed) {
  for (const char* zero : {"0", "1", "3"}) {
    const PipelineRank pp_rank =
        planned(R"({"model_type": "llama"})", 2, {{"parallel.zero", {zero}}, {"train.micro_batch", {"1"}}})
            .training.pp_ranks[0];
    for (const Instruction& chunk_op : pp_rank.chunk_ops) {
      if (const auto* clear = std::get_if<Copy>(&chunk_op)) {
        EXPECT_LT(clear->to.type.elements(), 256);
      }
    }
  }
}

TEST(FirstTerms, TheVerifierCatchesAStaleGradientAndALostTerm) {
  const Program whole = planned(kTinyLlama, 1, {{"train.micro_batch", {"1"}}}).training;
  Program broken = whole;
  std::vector<Move>& moves = broken.pp_ranks[0].moves;
  const Move first = *moves.erase(std::ranges::find(moves, MoveKind::kOverwrite, &Move::kind));
  EXPECT_THAT(message_of<Error>([&] { verify_gradients(broken); }), HasSubstr("adds to a stale gradient"));
  moves = whole.pp_ranks[0].moves;
  Move again = first;
  again.action += 2;  // the second microbatch's backward pass
  moves.insert(std::ranges::upper_bound(moves, again.action, {}, &Move::action), again);
  EXPECT_THAT(message_of<Error>([&] { verify_gradients(broken); }), HasSubstr("overwrites a gradient's earlier terms"));
}

}  // namespace
}  // namespace weft::test
