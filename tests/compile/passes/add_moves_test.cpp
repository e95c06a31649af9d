// What follows on GPUs from NCCL's starting its kernels in the order that they were queued.

#include "simulate/simulator.hpp"
#include "tests/clusters.hpp"
#include "tests/compile/passes/toy.hpp"
#include "tests/planned.hpp"

namespace weft::test {
namespace {

constexpr const char* kLargeLlama = R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096,
  "intermediate_size": 11008, "num_hidden_layers": 16, "num_attention_heads": 32})";

PlannedJob on_gpus(int ranks, FlagValues flags, const FlagValues& more) {
  flags.insert(more.begin(), more.end());
  flags["data.seq_len"] = {"2048"};
  return planned(kLargeLlama, ranks, flags, DeviceKind::kCuda);
}

bool is_gather(const PipelineRank& pp_rank, const Move& move) {
  if (move.kind != MoveKind::kStart && move.kind != MoveKind::kFinish) return false;
  const auto* collective = std::get_if<Collective>(&pp_rank.chunk_ops[move.subject]);
  return collective != nullptr && collective->kind == CollectiveKind::kAllGather;
}

TEST(LaunchOrder, AGatherStartsWhenTheChunkBeforeComesIntoUse) {
  for (const char* zero : {"1", "2", "3"}) {
    const PipelineRank pp_rank = on_gpus(4, layout(2, 1, 4), {{"parallel.zero", {zero}}}).training.pp_ranks.front();
    std::map<int, std::pair<int, int>> started;            // by handle
    std::pair<int, int> last_use{0, 0}, use_before{0, 0};  // moments at which gathers have finished
    int gathers = 0;
    for (const Move& move : pp_rank.moves) {
      if (!is_gather(pp_rank, move)) continue;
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
  PipelineRank& pp_rank = backlogged.pp_ranks.front();
  for (Move& move : pp_rank.moves) {
    if (!is_gather(pp_rank, move)) continue;
    move.slot = pp_rank.handles + move.subject;
    if (move.kind == MoveKind::kStart) move.action = move.before = 0;
  }
  pp_rank.handles += count_of(pp_rank.chunk_ops);
  std::ranges::stable_sort(pp_rank.moves, {}, [](const Move& move) { return std::pair(move.action, move.before); });
  const Cluster cluster = shipped("h100");
  const CostModel costs = costs_for(job, cluster);
  const double ahead = simulate(job.training, costs).seconds;
  const double at_once = simulate(backlogged, costs).seconds;
  EXPECT_GT(at_once, 1.02 * ahead);
}

TEST(LaunchOrder, ChunksMoveWhileNoOtherPipelineRankWaitsForThisOne) {
  const PipelineRank pp_rank = on_gpus(16, layout(2, 4, 16), {{"parallel.zero", {"1"}}}).training.pp_ranks.at(2);
  int gathers = 0;
  int reductions = 0;
  for (const Move& move : pp_rank.moves) {
    if (move.kind != MoveKind::kStart) continue;
    const bool gathers_weights = is_gather(pp_rank, move);
    EXPECT_EQ(move.action, gathers_weights ? 0 : count_of(pp_rank.timeline) - 1);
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
  for (PipelineRank& pp_rank : program.pp_ranks) pp_rank.moves.clear();
  // The last rank starts its receive only after a send of its own, which follows a backward pass.
  program.pp_ranks[0].timeline = {out(0, Pool::kForwardOut, 1), {kUpdate}};
  program.pp_ranks[1].timeline = {in(1, Pool::kBackwardIn, 2),
                                  out(1, Pool::kForwardOut, 2),
                                  in(1, Pool::kForwardIn, 0),
                                  {kWait, 0, 1, Pool::kForwardIn},
                                  {kUpdate}};
  program.pp_ranks[2].timeline = {
      {kBackward, 0, 2}, out(2, Pool::kBackwardOut, 1), in(2, Pool::kForwardIn, 1), {kUpdate}};
  const Cluster cluster = shipped("h100");
  const Simulation simulation = simulate(program, costs_for(job, cluster));
  EXPECT_LT(simulation.pp_ranks[1].actions[3].end, simulation.pp_ranks[2].actions[0].end / 10);
}

TEST(AddMoves, ZeroThreeGathersAChunkBeforeItsUseAndScattersItsGradientsAfter) {
  Toy toy(2, {{"parallel.zero", {"3"}}, {"train.batch", {"2"}}});
  EXPECT_EQ(toy.after("add_timelines", " at \\d+: "), R"(
)");
  EXPECT_EQ(toy.after("add_moves", " at \\d+: "), R"(
0F0 at 0: weights.1 take block 0
0F0 at 0: start weights.1 = all_gather<dp>(own_weights.1)
0F0 at 0: finish weights.1 = all_gather<dp>(own_weights.1)
0F0 at 0: start weights.0 = all_gather<dp>(weights.0[own])
0F0 at 0: weights.2 take block 1
0F0 at 0: start weights.2 = all_gather<dp>(own_weights.2)
0F0 at 1: finish weights.0 = all_gather<dp>(weights.0[own])
0F0 at 3: finish weights.2 = all_gather<dp>(own_weights.2)
0B0 at 3: gradients.2 take block 0
0B0 at 3: overwrite output 0
0B0 at 5: overwrite output 0
0B0 at 6: start own_gradients.2 = reduce_scatter<dp>(gradients.2)
0B0 at 7: gradients.0+128 = 0
0B0 at 7: overwrite output 0
0B0 at 8: start gradients.0[own] = reduce_scatter<dp>(gradients.0)
0B0 at 9: gradients.1 take block 1
0B0 at 9: overwrite output 0
0B0 at 10: overwrite output 0
0B0 at 11: start own_gradients.1 = reduce_scatter<dp>(gradients.1)
update at 0: finish own_gradients.2 = reduce_scatter<dp>(gradients.2)
update at 0: totals = sum_squares<replicas 1>(own_gradients.2) + totals
update at 0: finish gradients.0[own] = reduce_scatter<dp>(gradients.0)
update at 0: totals = sum_squares<replicas 1>(gradients.0[own]) + totals
update at 0: finish own_gradients.1 = reduce_scatter<dp>(gradients.1)
update at 0: totals = sum_squares<replicas 1>(own_gradients.1) + totals
)");
}

}  // namespace
}  // namespace weft::test
