#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

class Policies : public ::testing::Test {
 protected:
  PlannedJob with_policy(const std::string& text, int ranks = 2, const char* config = kTinyLlama) {
    FlagValues flags = layout(2, 1);
    flags["parallel.policy"] = {scratch.write("policy.toml", text).string()};
    return planned(config, ranks, flags);
  }
  std::string refusal(const std::string& text, int ranks = 2) {
    return message_of([&] { with_policy(text, ranks); });
  }

  Scratch scratch;
};

std::string spec_of(const PlannedJob& job, const std::string& name) {
  for (const ParameterShard& shard : job.training.pp_ranks[0].parameters) {
    if (shard.parameter.name.ends_with(name)) return to_string(shard.weight.spec, job.training.mesh);
  }
  return "(no such parameter)";
}

TEST_F(Policies, APartThatTpDoesNotDivideStaysWholeWithTheDegreesThatWould) {
  EXPECT_THAT(planned(kTinyLlama, 2, layout(2, 1)).notices, ElementsAre());
  const PlannedJob job = planned(kTinyLlama, 3, layout(3, 1));
  EXPECT_THAT(
      job.notices,
      ElementsAre(
          "tp = 3 does not divide heads = 4, so every tp rank keeps that part whole; 1, 2 or 4 would divide it"));
  EXPECT_EQ(spec_of(job, "q_proj.weight"), "R,R,R,R");
  EXPECT_EQ(spec_of(job, "up_proj.weight"), "tp,R");
  EXPECT_THAT(planned(kTinyGpt2, 3, layout(3, 1)).notices, ElementsAre(HasSubstr("heads = 4"), HasSubstr("mlp = 128")));
}

TEST_F(Policies, WithFewerKeyHeadsThanTpEveryQueryHeadStillHasOneRank) {
  const PlannedJob job = planned(kTinyLlama, 4, layout(4, 1));
  EXPECT_THAT(job.notices, ElementsAre());
  EXPECT_EQ(spec_of(job, "q_proj.weight"), "tp.0,tp.1,R,R");
  EXPECT_EQ(spec_of(job, "k_proj.weight"), "tp.0,R,R");
  EXPECT_EQ(spec_of(job, "up_proj.weight"), "tp,R");
}

TEST_F(Policies, TheLastLineThatMatchesWinsInEverySpelling) {
  const PlannedJob job = with_policy(
      "\xEF\xBB\xBF[axes]\r\nrow = { size = 2, beta = 1e-9 }\r\n[parameters]\r\n"
      "\"*_proj.weight\" = \"R\"\r\n"
      "\"*.layers.0.*.up_proj.weight\" = \"R, S23\"\r\n"
      "\"*.o_proj.weight\" = \"row,tp\"\r\n"
      "\"*.k_proj.*\" = { head_dim = \"tp*row\" }\r\n",
      4);
  EXPECT_EQ(to_string(job.training.mesh), "pp 1 x dp 1 x row 2 x tp 2");
  EXPECT_EQ(job.training.mesh.axes()[2].link.beta, 1e-9);
  EXPECT_EQ(spec_of(job, "0.mlp.up_proj.weight"), "R,row*tp");
  EXPECT_EQ(spec_of(job, "1.mlp.up_proj.weight"), "R,R");
  EXPECT_EQ(spec_of(job, "o_proj.weight"), "row,tp,R,R");
  EXPECT_EQ(spec_of(job, "k_proj.weight"), "R,tp*row,R");
  EXPECT_EQ(spec_of(job, "lm_head.weight"), "tp,R");
  EXPECT_EQ(spec_of(with_policy("defaults = false"), "lm_head.weight"), "R,R");
  EXPECT_EQ(spec_of(with_policy("parameters.'*.c_attn.weight' = 'tp,R'", 2, kTinyGpt2), "c_attn.k.weight"), "tp,R,R");
}

TEST_F(Policies, ABadPolicyIsRefusedWithItsLine) {
  const auto line = [&](const std::string& text) { return refusal("[parameters]\n" + text); };
  EXPECT_THAT(
      line("'model.nrom.weight' = 'tp'"),
      HasSubstr(
          R"(policy.toml:2: the pattern "model.nrom.weight" matches no parameter; the nearest name is model.norm.weight)"));
  EXPECT_THAT(line("'*.up_proj.weight' = 'tp,tp'"),
              HasSubstr("up_proj.weight [mlp 72, hidden 32]: spec tp,tp uses axis tp twice"));
  EXPECT_THAT(line("'*.up_proj.weight' = 'row,R'"), HasSubstr("no axis row"));
  EXPECT_THAT(line("'*.up_proj.weight' = 'S0,R'"), HasSubstr("pp (axis 0) divides the layers"));
  EXPECT_THAT(line("'*.up_proj.weight' = 'R,R+P(tp)'"), HasSubstr("cannot be a partial sum"));
  EXPECT_THAT(line("'*.up_proj.weight' = 'R,R,tp'"), HasSubstr("has 3 dimensions"));
  EXPECT_THAT(line("'*.weight' = { mlp = 'tp' }"), HasSubstr("has no dimension mlp"));
  EXPECT_THAT(line("model.norm.weight = 'tp'"), HasSubstr("put the whole pattern in quotes"));
  EXPECT_THAT(line("'*' = 3"), HasSubstr("must be a spec"));
  EXPECT_THAT(refusal("axes.row = 3\nparameters.'*.norm.weight' = 'row'", 6),
              HasSubstr("3 parts, which does not divide 32"));
  EXPECT_THAT(refusal("axes.row = 2"), HasSubstr("a replica needs 4 ranks, but the launch has 2; launch 4"));
  EXPECT_THAT(refusal("axes.tp = 2"), HasSubstr("set parallel.tp"));
  EXPECT_THAT(refusal("axes.R = 2"), HasSubstr("cannot name an axis"));
  EXPECT_THAT(refusal("sequence = 'dp'"), HasSubstr("policy.toml:1: sequence: dp already splits the batch"));
  EXPECT_THAT(refusal("[parameter]"), HasSubstr("unknown key parameter; the nearest is parameters"));
  EXPECT_THAT(refusal("'*.weight' = 'R'"), HasSubstr("under a [parameters] heading"));
}

/// For one block: the collectives of each kind in the forward and the backward pass, and the bytes received in each.
struct Traffic {
  std::map<std::string, int> counts;
  std::array<double, 2> bytes{};
};

Traffic traffic_of_a_block(const char* config, int tp, bool splits_sequence) {
  FlagValues flags = layout(tp, 1);
  flags["parallel.sequence"] = {splits_sequence ? "true" : "false"};
  const Program program = planned(config, tp, flags).training;
  Traffic traffic;
  for (const int pass : {0, 1}) {
    for (const Instruction& instruction :
         pass == 0 ? program.pp_ranks[0].stages[0].forward : program.pp_ranks[0].stages[0].backward) {
      const auto* collective = std::get_if<Collective>(&instruction);
      if (collective == nullptr || !collective->layer.starts_with("block.1.")) continue;
      ++traffic.counts[fmt::format("{} {}", pass == 0 ? "forward" : "backward", to_string(collective->kind))];
      traffic.bytes.at(pass) +=
          bytes_received(collective->kind, tp, static_cast<double>(collective->input.type.bytes()));
    }
  }
  return traffic;
}

TEST_F(Policies, ABlocksTrafficIsMegatrons) {
  using Counts = std::map<std::string, int>;
  for (const char* family : {"gpt2", "llama", "mistral", "qwen2", "qwen3", "bert"}) {
    const std::string config =
        fmt::format(R"({{"model_type": "{}", "vocab_size": 99, "hidden_size": 32, "intermediate_size": 64,
      "num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 4}})",
                    family);
    for (const int tp : {2, 4}) {
      SCOPED_TRACE(fmt::format("{} at tp {}", family, tp));
      const Traffic plain = traffic_of_a_block(config.c_str(), tp, false);
      const Traffic split = traffic_of_a_block(config.c_str(), tp, true);
      EXPECT_EQ(plain.counts, (Counts{{"forward all_reduce", 2}, {"backward all_reduce", 2}}));
      EXPECT_EQ(split.counts, (Counts{{"forward all_gather", 2},
                                      {"forward reduce_scatter", 2},
                                      {"backward all_gather", 4},
                                      {"backward reduce_scatter", 2}}));
      const double two_all_reduces = 2 * 2 * (16 * 32 * 4.0) * (tp - 1) / tp;
      EXPECT_THAT(plain.bytes, ::testing::Each(two_all_reduces));
      // The backward pass gathers the two products' inputs again.
      EXPECT_THAT(split.bytes, ::testing::ElementsAre(two_all_reduces, 1.5 * two_all_reduces));
    }
  }
}

TEST_F(Policies, SplittingTheSequenceSavesMemoryAndPipelineTraffic) {
  FlagValues flags = layout(4, 2);
  flags["data.seq_len"] = {"31"};
  const PipelineRank plain = planned(kTinyGpt2, 8, flags).training.pp_ranks[0];
  flags["parallel.sequence"] = {"true"};
  const PipelineRank split = planned(kTinyGpt2, 8, flags).training.pp_ranks[0];
  EXPECT_LT(split.pool(Pool::kSaved).bytes(), plain.pool(Pool::kSaved).bytes());
  EXPECT_EQ(split.pool(Pool::kForwardOut).slot_bytes, 32 / 4 * 32 * 4);
}

}  // namespace
}  // namespace weft::test
