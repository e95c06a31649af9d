#include <fstream>

#include "runtime/node.hpp"
#include "supervise/hang.hpp"
#include "supervise/stragglers.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using Round = std::vector<std::optional<RankReport>>;

/// As it comes back from a file.
std::optional<RankReport> said(uint64_t serial, double still, Progress::Report doing) {
  return parse_report(to_text({serial, still, std::move(doing)}));
}

TEST(Hang, NamesTheSilentTheWaitingAndWhomTheyWaitFor) {
  const Program program = planned(kTinyLlama, 4, layout(2, 2)).training;
  const PipelineRank& last = program.pp_ranks[1];
  const InstructionList& forward = last.stages[0].forward;
  const auto sum =
      std::ranges::find_if(forward, [](const Instruction& own) { return std::holds_alternative<Collective>(own); });
  Progress receiving;
  receiving.begin(program, *std::ranges::find(last.timeline, ActionKind::kWait, &Action::kind), nullptr);
  Progress summing;
  summing.begin(program, *std::ranges::find(last.timeline, ActionKind::kForward, &Action::kind), &*sum);
  const Progress::Report saving{0, "saving"};
  const Round round{said(2, 9, saving), std::nullopt, said(2, 9, summing.report(2)), said(2, 9, receiving.report(3))};
  const Hang hang = hang_in(round, {"a", "b", "c", "c"}, 5).value();
  EXPECT_EQ(
      hang.state,
      "rank 1 is not answering: stopped, or on a node that is down (b); rank 0 is saving; rank 2 is waiting in the "
      "all_reduce of block.2.attention, in pass 1F0, for rank 3; rank 3 is waiting to receive microbatch 0's "
      "activations, in stage 1, for rank 1");
  EXPECT_EQ(hang.hosts, std::vector<std::string>{"b"});
}

TEST(Hang, IsNoneWhileAnyRankMovesOrWaitsForADisk) {
  const Progress::Report waiting{0, "waiting", true, {0, 1, 2}};
  const auto verdict = [&](double still, const Progress::Report& doing) {
    return hang_in({said(1, 60, waiting), said(1, 60, waiting), said(1, still, doing)}, {"a", "a", "a"}, 50)
        .value_or(Hang{"none"})
        .state;
  };
  EXPECT_EQ(verdict(10, waiting), "none");
  EXPECT_EQ(verdict(600, {0, "saving"}), "none");
  EXPECT_EQ(verdict(60, waiting), "ranks 0-2 are waiting");
}

TEST(Stragglers, AreSteadilyATenthBehindThoseWithTheSameWork) {
  const auto slow = [](const std::array<double, 4>& spans) {
    std::vector<int> ranks;
    for (const Straggler& found :
         stragglers_in({{0, {1, 1, 1, 1}}, {0, spans}, {0, {1.02, 0.98, 1, 1}}, {1, {9, 9, 9, 9}}}))
      ranks.push_back(found.rank);
    return ranks;
  };
  EXPECT_EQ(slow({1.12, 1.09, 1.13, 1.1}), std::vector{1});
  EXPECT_EQ(slow({1.08, 1.08, 1.08, 1.08}), std::vector<int>());
  EXPECT_EQ(slow({1, 3, 1, 1}), std::vector<int>());
}

TEST(Cgroups, GiveTheLimitsOfTheJobAboveAStep) {
  const Scratch scratch;
  for (const auto& [name, text] :
       std::map<std::string, std::string>{{"slurm/job_7/memory.max", "4096"},
                                          {"slurm/job_7/step_0/memory.max", "max"},
                                          {"slurm/job_7/cpu.max", "max 100000"},
                                          {"memory/job_8/memory.limit_in_bytes", "2048"},
                                          {"memory/memory.limit_in_bytes", "9223372036854771712"},
                                          {"cpu,cpuacct/cpu.cfs_quota_us", "150000"},
                                          {"cpu,cpuacct/cpu.cfs_period_us", "100000"}}) {
    std::filesystem::create_directories((scratch.path() / name).parent_path());
    std::ofstream(scratch.path() / name) << text;
  }
  const auto limits = [&](const std::string& memberships) {
    NodeLimits found{{}, {}, 0, 1 << 20};
    apply_cgroups(memberships, scratch.path(), found);
    return std::pair(found.memory, found.cpu_quota);
  };
  EXPECT_EQ(limits("0::/slurm/job_7/step_0/task_1\n"), std::pair(int64_t{4096}, 0.0));
  EXPECT_EQ(limits("4:memory:/job_8/step_0\n2:cpu,cpuacct:/docker/1\n0::/\n"), std::pair(int64_t{2048}, 1.5));
}

}  // namespace
}  // namespace weft::test
