#include "graph/ops/product.hpp"
#include "program/verify.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

int collectives(const InstructionList& list, CollectiveKind kind) {
  return static_cast<int>(std::ranges::count_if(list, [&](const Instruction& instruction) {
    return std::holds_alternative<Collective>(instruction) && std::get<Collective>(instruction).kind == kind;
  }));
}

int computes(const InstructionList& list, std::string_view op) {
  return static_cast<int>(std::ranges::count_if(list, [&](const Instruction& instruction) {
    return std::holds_alternative<Compute>(instruction) && std::get<Compute>(instruction).op->name() == op;
  }));
}

TEST(Compile, TensorParallelBlocksReduceTwiceEachWay) {
  for (const char* config : {kTinyGpt2, kTinyLlama}) {
    const PipelineRank pp_rank = planned(config, 2, layout(2, 1)).training.pp_ranks.at(0);
    EXPECT_EQ(collectives(pp_rank.stages[0].forward, CollectiveKind::kAllReduce), 2 * 4 + 1);   // and the embedding
    EXPECT_EQ(collectives(pp_rank.stages[0].backward, CollectiveKind::kAllReduce), 2 * 4 + 1);  // and the head
    EXPECT_EQ(collectives(pp_rank.stages[0].backward, CollectiveKind::kAllGather), 1);
  }
}

TEST(Compile, DataParallelGradientsAreReducedOnceAStep) {
  const PipelineRank pp_rank =
      planned(kTinyLlama, 4, {{"parallel.zero", {"0"}}, {"train.micro_batch", {"1"}}}).training.pp_ranks.at(0);
  EXPECT_EQ(collectives(pp_rank.stages[0].forward, CollectiveKind::kAllReduce) +
                collectives(pp_rank.stages[0].backward, CollectiveKind::kAllReduce),
            0);
  EXPECT_EQ(collectives(pp_rank.update, CollectiveKind::kAllReduce), 1);  // the totals
  EXPECT_EQ(std::ranges::count(pp_rank.moves, MoveKind::kStart, &Move::kind), count_of(pp_rank.chunks));
}

TEST(Compile, AdditionsAreFusedOnOneRank) {
  const PipelineRank pp_rank = planned(kTinyLlama, 1).training.pp_ranks.at(0);
  EXPECT_EQ(computes(pp_rank.stages[0].forward, "add") + computes(pp_rank.stages[0].backward, "add"), 0);
  EXPECT_EQ(computes(planned(kTinyGpt2, 1).training.pp_ranks.at(0).stages[0].forward, "add_bias"), 0);
}

TEST(Compile, AStageSavesOnlyTheMicrobatchesInFlight) {
  const Program program = planned(kTinyLlama, 4, layout(1, 4, 16)).training;
  for (int stage = 0; stage < 4; ++stage) EXPECT_EQ(program.pp_ranks[stage].pool(Pool::kSaved).slots(), 4 - stage);
}

TEST(Compile, AZeroBubbleScheduleDefersHalfOfTheProducts) {
  FlagValues flags = layout(1, 2);
  flags["parallel.schedule"] = {"zb-h1"};
  const Stage first = planned(kTinyLlama, 2, flags).training.pp_ranks[0].stages[0];
  EXPECT_EQ(computes(first.backward, "product"), computes(first.forward, "product"));
  EXPECT_EQ(computes(first.weights, "product"), computes(first.forward, "product"));
}

TEST(Compile, ARankHoldsOnlyItsShareOfTheState) {
  const std::string config = R"({"model_type": "llama"})";
  const auto whole = static_cast<double>(planned(config, 1).training.pp_ranks[0].pool(Pool::kState).bytes());
  for (const PipelineRank& pp_rank : planned(config, 16, layout(4, 4)).training.pp_ranks) {
    EXPECT_LT(static_cast<double>(pp_rank.pool(Pool::kState).bytes()), 1.1 * whole / 16);
  }
}

TEST(Compile, LogitsExistForABoundedRunOfTokens) {
  const FlagValues flags{{"data.seq_len", {"1024"}}, {"train.micro_batch", {"8"}}};
  const PipelineRank pp_rank = planned(R"({"model_type": "gpt2"})", 1, flags).training.pp_ranks.at(0);
  EXPECT_LE(std::ranges::find(pp_rank.buffers, "logits", &Buffer::name)->bytes, 128 << 20);
  EXPECT_GT(computes(pp_rank.stages[0].backward, "logit_loss"), 1);
}

TEST(Compile, EvaluationFindsTheStateWhereTrainingKeepsIt) {
  FlagValues flags = layout(2, 2);
  flags["data.eval"] = {"held-out"};
  const PlannedJob job = planned(kTinyGpt2, 4, flags);
  for (int i = 0; i < 2; ++i) {
    const PipelineRank& training = job.training.pp_ranks[i];
    const PipelineRank& evaluation = job.evaluation.value().pp_ranks[i];
    EXPECT_EQ(evaluation.pool(Pool::kState).bytes(), training.pool(Pool::kState).bytes());
    EXPECT_EQ(evaluation.offset_of(evaluation.parameters.back().weight),
              training.offset_of(training.parameters.back().weight));
    EXPECT_EQ(computes(evaluation.stages[0].forward, "dropout"), 0);
    EXPECT_GT(computes(training.stages[0].forward, "dropout"), 0);
  }
}

TEST(Compile, EverySmallLayoutGivesEachLayerOneStage) {
  for (const char* config : {kTinyGpt2, kTinyLlama}) {
    for (int tp = 1; tp <= 4; ++tp) {
      for (int pp = 1; pp <= 10; ++pp) {
        size_t layers = 0;
        for (const PipelineRank& pp_rank : planned(config, 2 * tp * pp, layout(tp, pp, 7, 2)).training.pp_ranks)
          layers += pp_rank.stages[0].layers.size();
        EXPECT_EQ(layers, 10);
      }
    }
  }
}

TEST(Verifier, CatchesFaultsOfMemoryAndOrder) {
  const Program whole = planned(kTinyLlama, 2, layout(1, 2)).training;
  const auto fault = [&](void (*verify)(const Program&), const auto& damage) {
    Program broken = whole;
    damage(broken.pp_ranks[0]);
    return message_of<Error>([&] { verify(broken); });
  };
  const auto overlap_scratch = [](PipelineRank& pp_rank) {
    for (Buffer& buffer : pp_rank.buffers) buffer.offset = buffer.pool == Pool::kScratch ? 0 : buffer.offset;
  };
  const auto share_a_slot = [](PipelineRank& pp_rank) {
    pp_rank.pools[pool_index(Pool::kSaved)].slot_of_microbatch[1] = 0;
  };
  EXPECT_THAT(fault(verify_memory, overlap_scratch), HasSubstr("overwritten while in use"));
  EXPECT_THAT(fault(verify_memory, share_a_slot), HasSubstr("reused while in use"));
  EXPECT_THAT(
      fault(verify_instructions,
            [](PipelineRank& pp_rank) { std::swap(pp_rank.stages[0].forward[0], pp_rank.stages[0].forward[1]); }),
      HasSubstr("before it is written"));
  EXPECT_THAT(fault(verify_timelines, [](PipelineRank& pp_rank) { pp_rank.update.clear(); }),
              HasSubstr("would wait for ever"));
}

}  // namespace
}  // namespace weft::test
