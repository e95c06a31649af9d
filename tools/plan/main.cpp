#include <algorithm>

#include "tools/plan/commands.hpp"

namespace weft {
namespace {

Usage usage() {
  return {
      "weft-plan",
      "Usage: weft-plan fit JOB.toml --ranks N [--cluster FILE] [--report FILE.html] [--section.key VALUE]...\n"
      "       weft-plan search JOB.toml --ranks N [--cluster FILE] [--output BEST.toml] [--report FILE.html] "
      "[options]\n"
      "       weft-plan slurm JOB.toml --ranks N [--cluster FILE] [options] [--section.key VALUE]... > job.sbatch\n"
      "       weft-plan shard JOB.toml [--ranks N] [--output POLICY.toml] [--section.key VALUE]...\n"
      "       weft-plan reshard --mesh MESH --shape SHAPE --from SPEC --to SPEC [options]\n"
      "       weft-plan partition JOB.toml [--ranks N] [--section.key VALUE]...\n"
      "       weft-plan partition --weights LIST --pp N [--virtual-stages V] [--policy NAME]\n"
      "       weft-plan schedule JOB.toml [--ranks N] [--section.key VALUE]... [--svg FILE]\n"
      "       weft-plan schedule --name NAME_OR_CSV --pp N --microbatches M [--virtual-stages V] [--svg FILE]\n"
      "       weft-plan chunks JOB.toml [--ranks N] [--section.key VALUE]...\n"
      "       weft-plan chunks --sizes LIST [--shared LIST] [--group-size N] [--search NAME] [options]\n\n"
      "fit predicts a job's memory and time. search finds its fastest layouts, keeping the keys that the job sets.\n"
      "slurm prints a batch script that asks for what the plan needs, and comes back until the run is done.\n"
      "shard lists each parameter's spec and local shape, and the collectives that result. reshard shows the\n"
      "cheapest steps from one spec to another. partition shows each pipeline stage's layers. schedule draws the\n"
      "order of passes, with the bubble and each rank's peak activations. chunks shows how parameters are packed,\n"
      "the waste, the blocks and the bytes moved. None needs MPI, a GPU, weights or data.",
      "  weft-plan fit jobs/llama3-8b.toml --ranks 64 --cluster h100 --parallel.tp 2\n"
      "  weft-plan search jobs/llama3-70b.toml --ranks 1024 --cluster h100 --output best.toml\n"
      "  weft-plan slurm best.toml --ranks 64 --cluster cluster.toml --account lab --max-time 24h --sbatch qos=long\n"
      "  weft-plan shard job.toml --parallel.tp 4 --parallel.policy auto --output policy.toml\n"
      "  weft-plan shard job.toml --ranks 8 --parallel.tp 2 --parallel.policy jobs/policies/llama-2d.toml\n"
      "  weft-plan reshard --mesh 2x4 --shape 64x32 --from S0,R --to R,S01\n"
      "  weft-plan reshard --mesh dp=2,tp=4 --shape 8x64x32 --from 'dp,R,R+P(tp)' --to dp,tp,R --backward\n"
      "  weft-plan partition job.toml --parallel.pp 4 --parallel.partition graph\n"
      "  weft-plan partition --weights 3,1,4,1,5 --pp 2 --policy balanced\n"
      "  weft-plan schedule --name zb-v --pp 4 --microbatches 16 --svg zb-v.svg\n"
      "  weft-plan chunks job.toml --ranks 8 --parallel.zero 3 --search optimal --limit 70GiB\n"
      "  weft-plan chunks --sizes 320,16,64 --group-size 4 --search simple --split-number 2\n",
      {{"ranks", "N", "With a job: the ranks of the launch [as few as it needs]"},
       {"cluster", "FILE",
        "With a job: the cluster's profile, or a shipped one's name, such as h100 [this machine, measured once]"},
       {"output", "FILE", "For search: where to write the best job. For shard: the solved policy"},
       {"report", "FILE", "For fit and search: where to write a page for a browser"},
       {"plans", "N", "For search: how many to show [5]"},
       {"effort", "X", "For search: times the usual work [1]"},
       {"account", "NAME", "For slurm: the account to charge"},
       {"partition", "NAME", "For slurm: the partition"},
       {"job-name", "NAME", "For slurm: the job's name [the job file's]"},
       {"max-time", "TIME", "For slurm: the longest that a job may ask for, such as 24h or 1-00:00:00"},
       {"sbatch", "OPTION", "For slurm: a further option of sbatch's, such as qos=long; give it for each"},
       {"setup", "FILE", "For slurm: a file to source first, such as for module loads"},
       {"launcher", "NAME", "For slurm: srun or mpirun [srun]"},
       {"chain", "", "For slurm: submit a next job, where requeueing is forbidden"},
       {"mesh", "MESH", "For reshard: 2x4, or with names, dp=2,tp=4"},
       {"shape", "SHAPE", "For reshard: the whole tensor's, such as 64x32"},
       {"from", "SPEC", "For reshard: an entry for each dimension (R, S01 or dp*tp), then any +P1 or +P(tp)"},
       {"to", "SPEC", "For reshard: likewise"},
       {"alpha", "LIST", "For reshard: each axis's seconds a step, or one for all [0]"},
       {"beta", "LIST", "For reshard: each axis's seconds a byte, or one for all [1]"},
       {"dtype", "TYPE", "For reshard: fp32, bf16, fp16 or fp64 [fp32]"},
       {"backward", "", "For reshard: add the gradient's way back"},
       {"pp", "N", "For partition and schedule: pipeline ranks"},
       {"virtual-stages", "V",
        "For partition and schedule: stages for each rank [1, or 2 where the schedule needs several]"},
       {"weights", "LIST", "For partition: each layer's weight, with commas between"},
       {"policy", "NAME", "For partition: uniform, balanced, or with a job, any of parallel.partition [balanced]"},
       {"name", "NAME", "For schedule: 1f1b, gpipe, interleaved, zb-h1, zb-v, or a CSV file [1f1b]"},
       {"microbatches", "M", "For schedule: how many in a step"},
       {"svg", "FILE", "For schedule: also draw it there"},
       {"sizes", "LIST", "For chunks: each parameter's elements, in order of use"},
       {"shared", "LIST", "For chunks: the indices of those that get private chunks"},
       {"group-size", "N", "For chunks: the ranks that share them out [1]"},
       {"search", "NAME", "For chunks: simple, min-waste or optimal [min-waste]"},
       {"split-number", "N", "For simple: how many chunks [10]"},
       {"allocate-factor", "X", "For simple: blocks for each chunk [0.6]"},
       {"limit", "SIZE", "For optimal: a rank's memory or, without a job, its pools' [none]"}},
      true};
}

struct Command {
  std::string name;
  Report (*run)(const Arguments&);
  std::vector<std::string> bare_flags;                ///< that it takes without a job
  std::optional<std::vector<std::string>> job_flags;  ///< and with one, if it takes one
};

int run(std::span<const std::string> words) {
  const std::vector<Command> commands{
      {"chunks",
       chunks_command,
       {"sizes", "shared", "group-size", "search", "split-number", "allocate-factor", "limit"},
       {{"ranks", "cluster", "search", "split-number", "allocate-factor", "limit"}}},
      {"partition",
       partition_command,
       {"weights", "pp", "virtual-stages", "policy"},
       {{"ranks", "cluster", "pp", "virtual-stages", "policy"}}},
      {"reshard", reshard_command, {"mesh", "shape", "from", "to", "alpha", "beta", "dtype", "backward"}, std::nullopt},
      {"schedule",
       schedule_command,
       {"name", "pp", "microbatches", "virtual-stages", "svg"},
       {{"ranks", "cluster", "name", "pp", "virtual-stages", "svg"}}},
      {"fit", fit_command, {"ranks", "cluster", "report"}, {{"ranks", "cluster", "report"}}},
      {"search",
       search_command,
       {"ranks", "cluster", "output", "report"},
       {{"ranks", "cluster", "output", "report", "plans", "effort"}}},
      {"slurm",
       slurm_command,
       {"ranks", "cluster"},
       {{"ranks", "cluster", "account", "partition", "job-name", "max-time", "sbatch", "setup", "launcher", "chain"}}},
      {"shard", shard_command, {"ranks"}, {{"ranks", "cluster", "output"}}}};
  const Arguments arguments(usage(), words);
  const std::vector<std::string>& given = arguments.positional();
  const auto command =
      given.empty() || given.size() > 2 ? commands.end() : std::ranges::find(commands, given[0], &Command::name);
  if (command == commands.end()) {
    refuse(
        "command line: expected fit, search, slurm, shard, reshard, partition, schedule or chunks, and at most one "
        "job; see "
        "weft-plan --help");
  }
  const bool with_job = has_job(arguments);
  if (with_job && !command->job_flags) refuse("command line: {} takes no job or job keys; remove them", command->name);
  for (const Flag& flag : usage().flags) {
    if (!arguments.has(flag.name) ||
        std::ranges::count(with_job ? *command->job_flags : command->bare_flags, flag.name) > 0)
      continue;
    refuse("command line: --{} is not for {} {} a job; remove it", flag.name, command->name,
           with_job ? "with" : "without");
  }
  if (arguments.has("force") && !arguments.has("output") && !arguments.has("report") && !arguments.has("svg"))
    refuse("command line: --force is for --output, --report or --svg; remove it");
  const Report report = command->run(arguments);
  fmt::print("{}", arguments.has("json") ? dump_json(report.json) + "\n" : report.text);
  return 0;
}

}  // namespace

bool has_job(const Arguments& arguments) { return arguments.positional().size() > 1 || !arguments.job_flags().empty(); }

std::vector<int64_t> parsed_counts(const Arguments& arguments, const std::string& flag, int64_t least, int64_t most) {
  constexpr int64_t kMostItems = 1 << 16;
  return parsed(arguments, flag, [&](std::string text) {
    std::erase_if(text, [](char letter) { return letter == '[' || letter == ']' || letter == ' ' || letter == '\n'; });
    std::vector<int64_t> counts;
    for (const std::string& item : split(text, ",")) {
      counts.push_back(parse_count(item).value_or(-1));
      if (counts.back() < least || counts.back() > most)
        refuse("\"{}\" is not a whole number from {} to {}", excerpt(item), least, with_commas(most));
    }
    if (std::ssize(counts) > kMostItems) refuse("has over {} numbers", with_commas(kMostItems));
    return counts;
  });
}

}  // namespace weft

int main(int argc, char** argv) { return weft::run_program(weft::usage, argc, argv, weft::run); }
