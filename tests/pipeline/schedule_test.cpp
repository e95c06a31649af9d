#include "pipeline/schedule.hpp"

#include <random>

#include "pipeline/play.hpp"
#include "program/verify.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

Schedule named(const std::string& word, int ranks, int microbatches, int virtual_stages = 0) {
  const ScheduleKind name = spelled<ScheduleKind>(word).value();
  return make_schedule(name,
                       usual_placement(name, ranks, virtual_stages > 0 ? virtual_stages : usual_virtual_stages(name)),
                       microbatches);
}

Program with_timelines(const Schedule& schedule) {
  Program program{Mesh::for_training(1, 1, count_of(schedule.passes)), {}, 1, schedule.microbatches};
  program.splits_backward = schedule.has(ActionKind::kWeights);
  program.has_backward = program.splits_backward || schedule.has(ActionKind::kBackward);
  program.rank_of_stage = schedule.rank_of_stage;
  for (Timeline& timeline : add_transfers(schedule)) program.pp_ranks.emplace_back().timeline = std::move(timeline);
  return program;
}

double bubble_of(const Schedule& schedule) {
  return std::ranges::max(summarise(schedule), {}, &RankSummary::bubble).bubble();
}

TEST(Schedule, OneForwardOneBackwardAlternatesAfterItsWarmUp) {
  EXPECT_EQ(to_string(named("1f1b", 3, 4).passes[0]), "0F0; 0F1; 0F2; 0B0; 0F3; 0B1; 0B2; 0B3");
  EXPECT_EQ(to_string(named("1f1b", 3, 4).passes[2]), "2F0; 2B0; 2F1; 2B1; 2F2; 2B2; 2F3; 2B3");
}

TEST(Schedule, NoSizeDeadlocksEvenIfEverySendBlocks) {
  for (const std::string& name : words_of(ScheduleKind{})) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      for (int microbatches = 1; microbatches <= 24; ++microbatches) {
        for (int virtual_stages = 1; virtual_stages <= 3; ++virtual_stages) {
          EXPECT_NO_THROW({
            const Schedule schedule = named(name, ranks, microbatches, virtual_stages);
            verify_timelines(with_timelines(schedule));
            verify_timelines(with_timelines(forward_only(schedule)));
          }) << name
             << " on " << ranks << " x " << virtual_stages << " with " << microbatches;
        }
      }
    }
  }
}

TEST(Schedule, AnyPlacementOfTheStagesWorks) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int> placement{0, 1, 2};
    while (random() % 5 != 0) placement.push_back(static_cast<int>(random() % 3));
    std::ranges::shuffle(placement, random);
    const auto name = static_cast<ScheduleKind>(trial % 5);
    EXPECT_NO_THROW(verify_timelines(with_timelines(make_schedule(name, placement, 1 + trial % 7))));
  }
}

/// With F = I = W = 1, a rank works 3 units on each microbatch of each of its stages.
TEST(Schedule, BubblesAndPeakActivationsEqualThePublishedFormulas) {
  for (int p = 1; p <= 8; ++p) {
    for (int m = 1; m <= 24; ++m) {
      SCOPED_TRACE(fmt::format("{} ranks, {} microbatches", p, m));
      for (const char* name : {"gpipe", "1f1b"})
        EXPECT_DOUBLE_EQ(bubble_of(named(name, p, m)), (p - 1.0) / (m + p - 1));
      for (int r = 0; r < p; ++r) {
        EXPECT_EQ(summarise(named("gpipe", p, m))[r].peak_activations, m);
        EXPECT_EQ(summarise(named("1f1b", p, m))[r].peak_activations, std::min(p - r, m));
        EXPECT_EQ(summarise(named("zb-h1", p, m))[r].peak_awaiting, std::min(p - r, m));
        EXPECT_EQ(summarise(named("zb-h1", p, m))[r].peak_activations, std::min(p, m));
        EXPECT_LE(summarise(named("zb-v", p, m))[r].peak_activations, p);
      }
      if (m >= p) {
        EXPECT_DOUBLE_EQ(bubble_of(named("zb-h1", p, m)), (p - 1.0) / (3 * m + p - 1));
      }
      if (m >= 2 * p - 1) {
        EXPECT_EQ(bubble_of(named("zb-v", p, m)), 0);
        for (const RankSummary& rank : summarise(named("zb-v", p, m))) EXPECT_EQ(rank.peak_activations, p);
      }
      for (int v = 2; v <= 4 && m % p == 0; ++v) {
        const Schedule schedule = named("interleaved", p, m, v);
        EXPECT_DOUBLE_EQ(bubble_of(schedule), (p - 1.0) / (m * v + p - 1));
        for (int r = 0; r < p; ++r) {
          EXPECT_DOUBLE_EQ(summarise(schedule)[r].peak_activations * v,
                           std::min(2 * (p - r - 1) + (v - 1) * p + 1, m * v));
        }
      }
    }
  }
}

TEST(Schedule, ZeroBubbleVsActivationsTakeTheBytesThatTheManualSays) {
  const auto fullest = [](const char* schedule) {
    FlagValues flags = layout(1, 4, 16);
    flags.insert({{"parallel.schedule", {schedule}}, {"data.seq_len", {"1024"}}});
    int64_t most = 0;
    for (const PipelineRank& pp_rank : planned(R"({"model_type": "llama"})", 4, flags).training.pp_ranks) {
      most = std::max(most, pp_rank.arena_bytes - pp_rank.pool(Pool::kState).bytes());
    }
    return static_cast<double>(most);
  };
  EXPECT_NEAR(fullest("zb-v") / fullest("1f1b"), 1.3, 0.05);
}

TEST(ScheduleFile, ReadsAsSpreadsheetsSaveIt) {
  const Schedule schedule = parse_schedule(
      "# mine\n\"0F0\",,0F1,3F0,3B0,3F1,3B1,0B0,0B1\n\n,1F0; 2F0\t1f1,2F1,2I0,1B0,2W0,2B1,1B1,,\n", "own.csv");
  EXPECT_THAT(schedule.rank_of_stage, ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(to_string(schedule.passes[1]), HasSubstr("2I0; 1I0; 1W0; 2W0"));
  EXPECT_NO_THROW(verify_timelines(with_timelines(schedule)));
  EXPECT_EQ(to_string(parse_schedule("F0,B0\nF0,B0", "own.csv").passes[1]), "1F0; 1B0");
}

TEST(ScheduleFile, AFaultIsRefusedAndMarked) {
  const auto refusal = [](const char* csv) { return message_of([&] { parse_schedule(csv, "own.csv"); }); };
  EXPECT_EQ(refusal("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1"),
            "own.csv:1: rank 0 would wait for ever for 1B0; move one of them: 0F0; >>> 0B0 <<<; 0F1; 0B1");
  EXPECT_THAT(refusal("0F0,0B0\n\n1B0,1F0"),
              HasSubstr("own.csv:3: rank 1 would wait for ever for 1F0; move one of them: >>> 1B0 <<<"));
  EXPECT_THAT(refusal("0F0,0F1,0B1"), HasSubstr("skips 0B0; add it: >>> 0F0 <<<"));
  EXPECT_THAT(refusal("0F0,0I0"), HasSubstr("skips 0W0; add it: 0F0; >>> 0I0 <<<"));
  EXPECT_THAT(refusal("0F0,0W0,0I0"), HasSubstr("for 0I0"));
  EXPECT_THAT(refusal("0F0,0B0,0W0"), HasSubstr("does this work twice; remove one: 0F0; 0B0; >>> 0W0 <<<"));
  EXPECT_THAT(refusal("0F0\n0B0"), HasSubstr("runs a stage that rank 0 has"));
  EXPECT_THAT(refusal("0F0,0B0\n2F0,2B0"), HasSubstr("no rank runs stage 1"));
  EXPECT_THAT(refusal("0F0,0SEND_F0"), HasSubstr("0SEND_F0 is not a pass"));
  EXPECT_THAT(refusal("0F99999999999"), HasSubstr("under 65,536"));
  EXPECT_THAT(refusal(",,\n"), HasSubstr("has no passes"));
}

TEST(Verifier, RefusesATimelineThatLacksAnyOneAction) {
  for (const char* name : {"1f1b", "zb-v"}) {
    const Program whole = with_timelines(named(name, 3, 3));
    for (size_t rank = 0; rank < 3; ++rank) {
      for (int action = 0; action < count_of(whole.pp_ranks[rank].timeline); ++action) {
        Program broken = whole;
        broken.pp_ranks[rank].timeline.erase(broken.pp_ranks[rank].timeline.begin() + action);
        EXPECT_THROW(verify_timelines(broken), Error) << to_string(whole.pp_ranks[rank].timeline, action);
      }
    }
  }
}

TEST(Verifier, MarksTheSendThatWouldDeadlock) {
  Program program = with_timelines(named("1f1b", 2, 2));
  Timeline& last = program.pp_ranks[1].timeline;
  const auto late =
      std::ranges::find_if(last, [](const Action& a) { return a.kind == ActionKind::kReceive && a.microbatch == 1; });
  const auto send = std::ranges::find(last, ActionKind::kSend, &Action::kind);
  ASSERT_LT(late, send);
  std::rotate(late, late + 1, send + 1);
  EXPECT_THAT(message_of<Error>([&] { verify_timelines(program); }),
              HasSubstr(">>> 0: send forward-out 1 to rank 1 <<<"));
}

}  // namespace
}  // namespace weft::test
