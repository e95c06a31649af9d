
#include <numeric>

#include "base/text.hpp"
#include "memory/usage.hpp"
#include "report/memory_reports.hpp"
#include "report/table.hpp"

namespace weft {
namespace {

/// A change of settings that saves memory.
struct Measure {
  std::string flags;
  std::function<void(Job&)> apply;
};

/// From the cheapest to the dearest. A later one of a key replaces an earlier one.
std::vector<Measure> measures_for(const Job& job, int64_t experts) {
  std::vector<Measure> measures;
  const auto add = [&](bool helps, std::string flags, std::function<void(Job&)> apply) {
    if (helps) measures.push_back({std::move(flags), std::move(apply)});
  };
  const Job::Memory& memory = job.memory;
  const Job::Parallel& parallel = job.parallel;
  add(job.train.micro_batch > 1 && parallel.schedule.file.empty(), "--train.micro_batch auto",
      [](Job& own) { own.train.micro_batch.reset(); });
  add(parallel.tp > 1 && !parallel.sequence, "--parallel.sequence true",
      [](Job& own) { own.parallel.sequence = true; });
  const int64_t widest =
      experts > 0 && !parallel.policy.is(PolicyChoice::kAuto) ? std::gcd(experts, parallel.data_ranks()) : 1;
  add(parallel.ep < widest, fmt::format("--parallel.ep {}", widest), [widest](Job& own) { own.parallel.ep = widest; });
  for (int zero = 1; zero <= 3; ++zero) {
    add(parallel.data_ranks() > 1 && parallel.zero < zero, fmt::format("--parallel.zero {}", zero),
        [zero](Job& own) { own.parallel.zero = zero; });
  }
  add(parallel.zero_group < parallel.data_ranks(), "--parallel.zero_group auto",
      [](Job& own) { own.parallel.zero_group.reset(); });
  add(memory.recompute != Recompute::kFull && memory.recompute != Recompute::kAuto, "--memory.recompute auto",
      [](Job& own) { own.memory.recompute = Recompute::kAuto; });
  const bool needs_folder = job.train.device == DeviceChoice::kCpu && memory.offload_dir.empty();
  add(needs_folder || (memory.offload != OffloadChoice::kAll && memory.offload != OffloadChoice::kAuto),
      needs_folder ? "--memory.offload auto --memory.offload_dir DIR" : "--memory.offload auto",
      [needs_folder](Job& own) {
        own.memory.offload = OffloadChoice::kAuto;
        if (needs_folder) own.memory.offload_dir = "DIR";
      });
  add(memory.chunk_search != ChunkMethod::kOptimal, "--memory.chunk_search optimal",
      [](Job& own) { own.memory.chunk_search = ChunkMethod::kOptimal; });
  return measures;
}

/// Each measure that is enough alone; or else as many of them in turn as it takes.
std::string remedies(const Job& asked, const PlannedJob& planned, const Resources& resources) {
  const int64_t limit = planned.job.memory_limit;
  const std::vector<Measure> measures = measures_for(planned.job, planned.model.mixture.experts);
  const auto need_of = [&](Job job) {
    job.output.background = false;
    return plan_job(job, planned.model, resources).peak_bytes();
  };
  Table enough;
  for (const Measure& measure : measures) {
    Job job = asked;
    measure.apply(job);
    if (const int64_t need = need_of(job); need <= limit) enough.push_back({"  " + measure.flags, format_bytes(need)});
  }
  if (!enough.empty()) return "Any one of these would fit:\n" + aligned(enough);

  Job job = asked;
  std::vector<std::string> flags;
  int64_t least = planned.peak_bytes();
  for (const Measure& measure : measures) {
    Job changed = job;
    measure.apply(changed);
    const int64_t need = need_of(changed);
    if (need >= least) continue;
    const std::string key = measure.flags.substr(0, measure.flags.find(' ') + 1);
    std::erase_if(flags, [&](const std::string& earlier) { return earlier.starts_with(key); });
    flags.push_back(measure.flags);
    job = std::move(changed);
    least = need;
    if (need <= limit)
      return fmt::format("These together would fit, in {}:\n  {}\n", format_bytes(need), join(flags, " "));
  }
  return fmt::format(
      "No settings fit on these ranks{}. Raise memory.limit, lower data.seq_len, or launch more ranks with a "
      "higher parallel.tp or parallel.pp.\n",
      flags.empty() ? "" : fmt::format(": the leanest, {}, need {}", join(flags, " "), format_bytes(least)));
}

}  // namespace

Table memory_table(const PlannedJob& planned) {
  Table table{
      {"stage", "weights", "gradients", "optimizer", "chunk pools", "activations", "scratch", "held", "offloaded"}};
  for (int index = 0; index < count_of(planned.training.pp_ranks); ++index) {
    const MemoryUse use = memory_use(planned.training.pp_ranks[index]);
    table.push_back({std::to_string(index)});
    for (const int64_t bytes : {use.weights, use.gradients, use.optimizer, use.blocks, use.activations, use.scratch,
                                planned.held_bytes(index), use.offloaded})
      table.back().push_back(format_bytes(bytes));
    if (planned.takes_snapshots) table.back().push_back(format_bytes(planned.snapshot_bytes()));
  }
  if (planned.takes_snapshots)
    table.front().emplace_back(planned.plan.target.is_gpu() ? "snapshot, on the host" : "snapshot, of what is held");
  return table;
}

void check_fits(const Job& asked, const PlannedJob& planned, const Resources& resources) {
  if (planned.fits()) return;
  const bool is_given = asked.memory.limit.bytes.has_value();
  std::string advice = aligned(memory_table(planned)) + remedies(asked, planned, resources);
  advice.pop_back();
  planned.job.reject("memory.limit", fmt::format("{}is less than the {} that a rank needs:\n{}",
                                                 is_given ? ""
                                                          : fmt::format("(a rank's share of its {}) ",
                                                                        planned.plan.target.is_gpu() ? "GPU" : "node"),
                                                 format_bytes(planned.peak_bytes()), advice));
}

}  // namespace weft
