// What follows on GPUs from NCCL's starting its kernels in the order that they were queued.

#include "planner/simulator.hpp"
#include "tests/planned.hpp"
#include "tests/planner/clusters.hpp"

namespace weft::test {
namespace {

constexpr const char* kLargeLlama = R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096,
  "intermediate_size": 11008, "num_hidden_layers": 16, "num_attention_heads": 32})";

PlannedJob on_gpus(int ranks, FlagValues flags, const FlagValues& more) {
  flags.insert(more.begin(), more.end());
  flags["data.seq_len"] = {"2048"};
  return planned(kLargeLlama, ranks, flags, DeviceKind::kCuda);
}

bool is_gather(const Stage& stage, const Move& move) {
  if (move.kind != MoveKind::kStart && move.kind != MoveKind::kFinish) return false;
  const auto* collective = std::get_if<Collective>(&stage.chores[move.subject]);
  return collective != nullptr && collective->kind == CollectiveKind::kAllGather;
}

TEST(LaunchOrder, AGatherStartsWhenTheChunkBeforeComesIntoUse) {
  for (const char* zero : {"1", "2", "3"}) {
    const Stage stage = on_gpus(4, layout(2, 1, 4), {{"parallel.zero", {zero}}}).training.stages.front();
    std::map<int, std::pair<int, int>> started;            // by ticket
    std::pair<int, int> last_use{0, 0}, use_before{0, 0};  // moments at which gathers have finished
    int gathers = 0;
    for (const Move& move : stage.moves) {
      if (!is_gather(stage, move)) continue;
      const std::pair moment(move.action, move.before);
      if (move.kind == MoveKind::kStart) {
        started[move.slot] = moment;
        continue;
      }
      if (moment != last_use) use_before = std::exchange(last_use, moment);
      if (zero != std::string_view("3")) {
        EXPECT_EQ(started.at(move.slot), use_before) << zero;
      }
      EXPECT_GE(started.at(move.slot), use_before) << zero;  // its block may not be free by then
      ++gathers;
    }
    EXPECT_GT(gathers, 4) << zero;
  }
}

TEST(LaunchOrder, ABacklogOfGathersHoldsUpThePassesCollectives) {
  const PlannedJob job = on_gpus(16, layout(2, 1, 8), {{"parallel.zero", {"1"}}});
  Program backlogged = job.training;
  Stage& stage = backlogged.stages.front();
  for (Move& move : stage.moves) {
    if (!is_gather(stage, move)) continue;
    move.slot = stage.tickets + move.subject;
    if (move.kind == MoveKind::kStart) move.action = move.before = 0;
  }
  stage.tickets += count_of(stage.chores);
  std::ranges::stable_sort(stage.moves, {}, [](const Move& move) { return std::pair(move.action, move.before); });
  const Cluster cluster = shipped("h100");
  const CostModel costs = costs_for(job, cluster);
  const double ahead = simulate(job.training, costs).seconds;
  const double at_once = simulate(backlogged, costs).seconds;
  EXPECT_GT(at_once, 1.02 * ahead);
}

TEST(LaunchOrder, ChunksMoveWhileNoOtherPipelineRankWaitsForThisOne) {
  const Stage stage = on_gpus(16, layout(2, 4, 16), {{"parallel.zero", {"1"}}}).training.stages.at(2);
  int gathers = 0;
  int reductions = 0;
  for (const Move& move : stage.moves) {
    if (move.kind != MoveKind::kStart) continue;
    const bool gathers_weights = is_gather(stage, move);
    EXPECT_EQ(move.action, gathers_weights ? 0 : count_of(stage.timeline) - 1);
    ++(gathers_weights ? gathers : reductions);
  }
  EXPECT_GT(std::min(gathers, reductions), 2);
}

TEST(LaunchOrder, AReceiveDoesNotWaitForASendToALateRank) {
  using enum ActionKind;
  const PlannedJob job = on_gpus(3, layout(1, 3, 2), {});
  const auto out = [](int stage, Pool pool, int peer) { return Action{kSend, 0, stage, pool, peer}; };
  const auto in = [](int stage, Pool pool, int peer) { return Action{kReceive, 0, stage, pool, peer}; };
  Program program = job.training;
  for (Stage& stage : program.stages) stage.moves.clear();
  // The last rank starts its receive only after a send of its own, which follows a backward pass.
  program.stages[0].timeline = {out(0, Pool::kForwardOut, 1), {kUpdate}};
  program.stages[1].timeline = {in(1, Pool::kBackwardIn, 2),
                                out(1, Pool::kForwardOut, 2),
                                in(1, Pool::kForwardIn, 0),
                                {kWait, 0, 1, Pool::kForwardIn},
                                {kUpdate}};
  program.stages[2].timeline = {
      {kBackward, 0, 2}, out(2, Pool::kBackwardOut, 1), in(2, Pool::kForwardIn, 1), {kUpdate}};
  const Cluster cluster = shipped("h100");
  const Simulation simulation = simulate(program, costs_for(job, cluster));
  EXPECT_LT(simulation.stages[1].actions[3].end, simulation.stages[2].actions[0].end / 10);
}

}  // namespace
}  // namespace weft::test
