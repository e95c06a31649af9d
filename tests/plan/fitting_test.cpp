#include "job/keys.hpp"
#include "memory/usage.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"
#include "report/memory_reports.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

constexpr const char* kLlama = R"({"model_type": "llama", "vocab_size": 512, "hidden_size": 256,
  "intermediate_size": 768, "num_hidden_layers": 12, "num_attention_heads": 4})";

PlannedJob fitted(int ranks, FlagValues flags, DeviceKind device = DeviceKind::kCpu) {
  flags.insert({{"data.seq_len", {"256"}}, {"train.micro_batch", {"2"}}, {"train.batch", {"16"}}});
  return planned(kLlama, ranks, flags, device);
}

MemoryUse use_of(const PlannedJob& job) { return memory_use(job.training.pp_ranks.at(0)); }
int64_t recomputed(const PlannedJob& job) { return std::ranges::count(job.plan.recomputed, true); }

std::map<std::string_view, int> ops_of(const InstructionList& list) {
  std::map<std::string_view, int> counts;
  for (const Instruction& instruction : list) {
    if (const auto* compute = std::get_if<Compute>(&instruction)) ++counts[compute->op->name()];
  }
  return counts;
}

TEST(Zero, EachStageSharesOutOneMoreKindOfState) {
  const MemoryUse whole = use_of(fitted(4, {{"parallel.zero", {"0"}}}));
  for (int zero = 1; zero <= 3; ++zero) {
    const MemoryUse use = use_of(fitted(4, {{"parallel.zero", {std::to_string(zero)}}}));
    const auto share = [&](int64_t MemoryUse::* kind) {
      return static_cast<double>(use.*kind) / static_cast<double>(whole.*kind);
    };
    EXPECT_NEAR(share(&MemoryUse::optimizer), 0.25, 0.01);
    EXPECT_NEAR(share(&MemoryUse::gradients), zero >= 2 ? 0.25 : 1, 0.01);
    EXPECT_NEAR(share(&MemoryUse::weights), zero >= 3 ? 0.25 : 1, 0.01);
    EXPECT_LT(use.blocks, whole.weights / 2);
  }
  EXPECT_EQ(fitted(4, {}).job.parallel.zero, 1);
  EXPECT_EQ(fitted(1, {}).job.parallel.zero, 0);
  EXPECT_NEAR(use_of(fitted(4, {{"parallel.zero_group", {"2"}}})).optimizer, whole.optimizer / 2.0,
              whole.optimizer / 100.0);
}

TEST(Zero, GathersAndReductionsRunBesideThePasses) {
  const PipelineRank pp_rank = fitted(4, {{"parallel.zero", {"3"}}}).training.pp_ranks.at(0);
  std::map<int, Move> started;
  int overlapped = 0;
  int all = 0;
  for (const Move& move : pp_rank.moves) {
    if (move.kind == MoveKind::kStart) started[move.slot] = move;
    if (move.kind != MoveKind::kFinish) continue;
    ++all;
    overlapped += move.action != started[move.slot].action || move.before > started[move.slot].before ? 1 : 0;
  }
  EXPECT_GT(all, 50);
  EXPECT_GE(overlapped, all - 4);  // but for a step's first gathers and last reductions
}

TEST(Recomputation, SelectiveRepeatsNoProductAndFullKeepsLeast) {
  const PlannedJob none = fitted(1, {});
  const PlannedJob selective = fitted(1, {{"memory.recompute", {"selective"}}});
  const PlannedJob full = fitted(1, {{"memory.recompute", {"full"}}});
  const auto backward = [](const PlannedJob& job) { return ops_of(job.training.pp_ranks[0].stages[0].backward); };
  EXPECT_EQ(backward(selective)["product"], backward(none)["product"]);
  EXPECT_EQ(backward(selective)["attention"], 0);
  EXPECT_EQ(backward(full)["attention"], 12);
  EXPECT_LT(use_of(selective).activations, 0.8 * use_of(none).activations);
  EXPECT_LT(use_of(full).activations, 1.1 * (2 * 12 + 1) * 2 * 256 * 256 * 4);  // each layer's input
}

TEST(Fitting, AutoRecomputesMoreAsTheLimitFalls) {
  const int64_t most = fitted(1, {}).peak_bytes();
  const int64_t least = fitted(1, {{"memory.recompute", {"full"}}}).peak_bytes();
  int64_t before = -1;
  for (int quarter = 0; quarter <= 4; ++quarter) {
    const int64_t limit = most - (most - least) * quarter / 4;
    const PlannedJob job = fitted(1, {{"memory.recompute", {"auto"}}, {"memory.limit", {std::to_string(limit)}}});
    EXPECT_TRUE(job.fits());
    EXPECT_GT(job.peak_bytes(), limit - (most - least) / 20);
    EXPECT_EQ(recomputed(job) == 0, quarter == 0);
    EXPECT_GT(recomputed(job), before);
    before = recomputed(job);
  }
}

TEST(Fitting, OnlyTheStagesThatNeedToRecomputeDo) {
  FlagValues flags{{"parallel.pp", {"4"}}, {"memory.recompute", {"auto"}}};
  const PlannedJob roomy = fitted(4, flags);
  flags["memory.limit"] = {std::to_string(roomy.held_bytes(2))};
  const PlannedJob job = fitted(4, flags);
  EXPECT_TRUE(job.fits());
  const auto ops = [](const PlannedJob& own, int stage) {
    return own.training.pp_ranks[stage].stages[0].backward.size();
  };
  EXPECT_GT(ops(job, 0), ops(roomy, 0));
  EXPECT_EQ(ops(job, 2), ops(roomy, 2));
  EXPECT_EQ(ops(job, 3), ops(roomy, 3));
}

TEST(Fitting, AutoOffloadKeepsOnTheDeviceWhatFits) {
  const auto on_gpu = [](const char* offload, int64_t limit) {
    return fitted(1, {{"memory.offload", {offload}}, {"memory.limit", {std::to_string(limit)}}}, DeviceKind::kCuda);
  };
  const int64_t most = on_gpu("none", INT32_MAX).peak_bytes();
  const int64_t least = on_gpu("all", INT32_MAX).peak_bytes();
  EXPECT_EQ(use_of(on_gpu("optimizer", INT32_MAX)).optimizer, 0);
  for (int quarter = 0; quarter <= 4; ++quarter) {
    const int64_t limit = most - (most - least) * quarter / 4;
    const PlannedJob job = on_gpu("auto", limit);
    EXPECT_TRUE(job.fits());
    EXPECT_GT(job.peak_bytes(), limit - (most - least) / 10);
    EXPECT_EQ(use_of(job).offloaded == 0, quarter == 0);
  }
}

TEST(Fitting, TheOptimalSearchSpendsSpareMemoryOnLessTraffic) {
  FlagValues flags{{"parallel.zero", {"3"}}};
  const PlannedJob usual = fitted(2, flags);
  int64_t before = chunks_report(usual).json["bytes_moved"];
  flags["memory.chunk_search"] = {"optimal"};
  for (const int64_t spare : {20 << 20, 45 << 20, 200 << 20}) {
    flags["memory.limit"] = {std::to_string(usual.peak_bytes() + spare)};
    const PlannedJob job = fitted(2, flags);
    const int64_t moved = chunks_report(job).json["bytes_moved"];
    EXPECT_TRUE(job.fits());
    EXPECT_LT(moved, std::exchange(before, moved));
  }
  EXPECT_NEAR(before, 4 * usual.parameter_count(),
              usual.parameter_count() / 10.0);  // half of each, gathered and reduced once
}

TEST(Verifier, CatchesAnyMoveThatIsLeftOut) {
  const Program whole = planned(kTinyLlama, 2, {{"parallel.zero", {"3"}}, {"memory.offload", {"all"}}}).training;
  for (size_t i = 0; i < whole.pp_ranks[0].moves.size(); i += 3) {
    Program broken = whole;
    std::vector<Move>& moves = broken.pp_ranks[0].moves;
    const auto binds_it = [&](const Move& move) {
      return move.kind == MoveKind::kBind && move.subject == moves[i].subject;
    };
    // A chunk that comes back to the block that it still has loses nothing by it.
    if (moves[i].kind == MoveKind::kRun ||
        (binds_it(moves[i]) && std::ranges::any_of(std::span(moves).first(i), binds_it)))
      continue;
    moves.erase(moves.begin() + static_cast<int64_t>(i));
    EXPECT_THROW((verify_moves(broken), verify_gradients(broken)), Error) << i;
  }
}

TEST(Replanning, TheRootsDecisionsGiveItsVeryProgram) {
  const ModelSpec model = describe_model(Config(kTinyLlama, "config.json"));
  const Resources resources{4, 1, DeviceKind::kCuda};
  Job job = parse_job("", "job.toml",
                      {{"model.path", {"model"}},
                       {"data.seq_len", {"256"}},
                       {"train.batch", {"32"}},
                       {"parallel.pp", {"2"}},
                       {"parallel.zero", {"3"}},
                       {"memory.recompute", {"auto"}},
                       {"memory.offload", {"auto"}},
                       {"memory.chunk_search", {"optimal"}}},
                      JobUse::kPlanning);
  bool has_recomputed = false;
  bool has_offloaded = false;
  for (int64_t limit = int64_t{8} << 20; limit > 100000; limit /= 2) {
    job.memory.limit.bytes = limit;
    const PlannedJob first = plan_job(job, model, resources);
    const PlannedJob again = replan_job(job, model, resources, decisions_of(first));
    EXPECT_TRUE(to_string(again.training) == to_string(first.training)) << limit;
    EXPECT_EQ(to_toml(again.job), to_toml(first.job));
    has_recomputed = has_recomputed || first.recomputes();
    has_offloaded = has_offloaded || first.offloads();
  }
  EXPECT_TRUE(has_recomputed && has_offloaded);
}

}  // namespace
}  // namespace weft::test
