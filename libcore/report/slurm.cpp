#include "report/slurm.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "report/forecast_reports.hpp"

namespace weft {
namespace {

bool is_plain(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return (letter < 128 && std::isalnum(letter) != 0) ||
           std::string_view("_-+=.,/:@").find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

/// A script may hold no control character as it is: sbatch refuses a carriage return.
std::string for_bash(const std::string& word) {
  if (is_plain(word)) return word;
  std::string quoted = "'";
  for (const unsigned char letter : word) {
    if (letter < ' ' || letter == '\'') {
      quoted += letter == '\'' ? R"('\'')" : fmt::format(R"('$'\x{:02x}'')", letter);
    } else {
      quoted += static_cast<char>(letter);
    }
  }
  return quoted + "'";
}

/// sbatch reads these lines by rules of its own, and bash takes them for comments.
std::string directive(const std::string& option) {
  const size_t equals = std::min(option.find('='), option.size());
  const std::string name = option.substr(0, equals);
  if (!name.starts_with("--") || !is_plain(name) ||
      std::ranges::any_of(option, [](unsigned char letter) { return letter < ' '; }))
    refuse("command line: \"{}\" is not an option for sbatch; write it on one line, as --name or --name=value",
           excerpt(option));
  if (is_plain(option)) return "#SBATCH " + option + "\n";
  std::string quoted;
  for (const char letter : option.substr(equals + 1))
    quoted += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return fmt::format("#SBATCH {}=\"{}\"\n", name, quoted);
}

/// Whether a user's option says what one of the plan's does, in that way or in one that sbatch forbids beside it.
bool replaces(const std::string& option, const std::string& own) {
  const std::multimap<std::string, std::string> rivals{{"--mem", "--mem-per-gpu"},
                                                       {"--mem", "--mem-per-cpu"},
                                                       {"--cpus-per-task", "--cpus-per-gpu"},
                                                       {"--threads-per-core", "--hint"},
                                                       {"--threads-per-core", "--extra-node-info"},
                                                       {"--gpus-per-node", "--gpus"},
                                                       {"--gpus-per-node", "--gpus-per-task"},
                                                       {"--gpus-per-node", "--gpus-per-socket"}};
  const std::string name = option.starts_with("--gres=") && option.find("gpu") != std::string::npos
                               ? "--gpus"
                               : option.substr(0, option.find('='));
  const std::string own_name = own.substr(0, own.find('='));
  const auto [first, end] = rivals.equal_range(own_name);
  return name == own_name || std::any_of(first, end, [&](const auto& rival) { return rival.second == name; });
}

struct Request {
  int64_t nodes, ranks_on_node, cores, memory_mib, minutes, warning_seconds;
};

Request request_for(const PlannedJob& planned, const Forecast& known, const Cluster& cluster, const SlurmSite& site) {
  constexpr double kSlowDisk = 2e8;
  constexpr double kLongestMinutes = 5e6;
  const Job& job = planned.job;
  const int ranks = planned.plan.mesh.ranks();
  const int64_t neighbours = cluster.ranks_on_node(ranks);
  // Beside what is planned, a rank has its libraries, and a GPU's has CUDA's and NCCL's.
  const int64_t planned_bytes = cluster.has_gpus() ? known.host_bytes : neighbours * planned.peak_bytes();
  const int64_t memory =
      planned_bytes + planned_bytes / 10 + neighbours * (int64_t{cluster.has_gpus() ? 8192 : 400} << 20);

  const double save = 5 + static_cast<double>(known.checkpoint_bytes) / (kSlowDisk * std::sqrt(ranks));
  if (!known.run_seconds && !site.most_seconds)
    job.reject("train.epochs", "needs the data to size the time; give data.train, train.steps or --max-time");
  const double slowest = static_cast<double>(job.train.steps) * known.step_range[1];
  const double saves = 2 +
                       (job.output.checkpoint_every > 0
                            ? static_cast<double>(job.train.steps) / static_cast<double>(job.output.checkpoint_every)
                            : 0) +
                       (job.output.checkpoint_minutes > 0 ? slowest / (60 * job.output.checkpoint_minutes) : 0);
  constexpr double kWithEvaluations = 1.1;
  const double needed = known.run_seconds ? kWithEvaluations * slowest + saves * save + 300 : INFINITY;
  const double minutes =
      std::min({std::ceil(needed / 60), std::floor(site.most_seconds.value_or(INFINITY) / 60), kLongestMinutes});
  const double warning = std::min({60 + 2.5 * save + 1.5 * known.step_seconds(), minutes * 60 / 4, 65535.0});
  return {ceil_div(ranks, neighbours),   neighbours,
          planned.plan.target.threads,   ceil_div(std::min(memory, cluster.node_memory / 20 * 19), 1 << 20),
          static_cast<int64_t>(minutes), static_cast<int64_t>(warning)};
}

}  // namespace

Report slurm_report(const PlannedJob& planned, const Cluster& cluster, const SlurmSite& site, const Path& programs,
                    const Path& folder, std::vector<std::string> words) {
  const Forecast known = forecast(planned, cluster);
  const Request asked = request_for(planned, known, cluster, site);
  const int ranks = planned.plan.mesh.ranks();
  const std::string time =
      fmt::format("{}-{:02}:{:02}:00", asked.minutes / 1440, asked.minutes / 60 % 24, asked.minutes % 60);
  std::vector<std::string> options{"--job-name=" + site.name,
                                   fmt::format("--nodes={}", asked.nodes),
                                   fmt::format("--ntasks={}", ranks),
                                   fmt::format("--ntasks-per-node={}", asked.ranks_on_node),
                                   fmt::format("--cpus-per-task={}", asked.cores),
                                   "--threads-per-core=1",  // or else Slurm's CPUs are hardware threads
                                   fmt::format("--mem={}M", asked.memory_mib),
                                   "--time=" + time,
                                   fmt::format("--signal=B:USR1@{}", asked.warning_seconds),
                                   site.chains ? "--no-requeue" : "--requeue",
                                   "--open-mode=append"};
  if (cluster.has_gpus()) options.push_back(fmt::format("--gpus-per-node={}", asked.ranks_on_node));
  if (!site.account.empty()) options.push_back("--account=" + site.account);
  if (!site.partition.empty()) options.push_back("--partition=" + site.partition);
  for (const std::string& option : site.options)
    std::erase_if(options, [&](const std::string& own) { return replaces(option, own); });
  options.insert(options.end(), site.options.begin(), site.options.end());
  std::string script = "#!/bin/bash\n";
  for (const std::string& option : options) script += directive(option);
  script += fmt::format(
      "\n# Written by weft-plan slurm. Submit it once: it comes back until the run is done.\n# It expects {} a step, "
      "and {} in all.\n# The time asked for allows for {} a step.\n# {}\n\n",
      format_seconds(known.step_seconds()), known.run_seconds ? format_duration(*known.run_seconds) : "an unknown time",
      format_seconds(known.step_range[1]), basis_text(cluster));
  script += fmt::format("source {} || exit 1\ncd {} || exit 1\n", for_bash((programs / "weft-slurm.sh").string()),
                        for_bash(folder.string()));
  if (!site.setup_file.empty())
    script += fmt::format("source {} || exit 1\n", for_bash(std::filesystem::absolute(site.setup_file).string()));

  // These three decide the plan, and would otherwise follow from the allocation.
  words.insert(words.end(),
               {"--train.device=" + to_string(planned.job.train.device), fmt::format("--train.threads={}", asked.cores),
                fmt::format("--memory.limit={}", planned.job.memory_limit)});
  const auto given =
      std::ranges::find_if(options, [](const std::string& own) { return own.starts_with("--cpus-per-task="); });
  // Slurm 22.05's srun does not take the job's number by itself.
  const std::string cpus = given == options.end()
                               ? ""
                               : fmt::format(" --cpus-per-task=\"${{SLURM_CPUS_PER_TASK:-{}}}\"",
                                             parse_count(given->substr(given->find('=') + 1)).value_or(asked.cores));
  const std::string launcher = site.uses_mpirun
                                   ? fmt::format("mpirun -np {} --bind-to none", ranks)
                                   : fmt::format("srun --mpi=\"${{SLURM_MPI_TYPE:-pmix}}\" --kill-on-bad-exit=1{}{}",
                                                 cpus, cluster.has_gpus() ? " --gpu-bind=none --cpu-bind=none" : "");
  script += fmt::format("\nweft_supervise {} {} \\\n  {} \\\n  {}",
                        for_bash(std::filesystem::absolute(planned.job.output.dir).string()),
                        site.chains ? "chain" : "requeue", launcher, for_bash((programs / "weft-train").string()));
  for (const std::string& word : words) script += (word.starts_with("--") ? " \\\n  " : " ") + for_bash(word);
  script += "\n";
  return {script,
          {{"script", script},
           {"nodes", asked.nodes},
           {"tasks", ranks},
           {"tasks_per_node", asked.ranks_on_node},
           {"cpus_per_task", asked.cores},
           {"gpus_per_node", cluster.has_gpus() ? asked.ranks_on_node : 0},
           {"memory_mib", asked.memory_mib},
           {"minutes", asked.minutes}}};
}

}  // namespace weft
