#include "report/slurm.hpp"

#include "report/memory_reports.hpp"
#include "tools/plan/by_data.hpp"
#include "tools/plan/commands.hpp"

namespace weft {
namespace {

/// As sbatch's --time has it, a bare number is minutes.
double parse_most_time(const std::string& text) {
  const std::optional<double> seconds = parse_duration(parse_number(text) ? text + "m" : text);
  if (!seconds || *seconds < 60) refuse("must be a minute or more, such as 90, 24h or 1-12:00:00");
  return *seconds;
}

SlurmSite read_site(const Arguments& arguments, const Job& job) {
  SlurmSite site;
  site.name = arguments.text("job-name", job.file.empty() ? "weft" : Path(job.file).stem().string());
  if (!arguments.has("job-name"))
    std::ranges::replace_if(site.name, [](unsigned char letter) { return letter < ' '; }, ' ');
  site.account = arguments.text("account");
  site.partition = arguments.text("partition");
  if (arguments.has("max-time")) site.most_seconds = parsed(arguments, "max-time", parse_most_time);
  for (const std::string& option : arguments.texts("sbatch"))
    site.options.push_back(option.starts_with('-') ? option : "--" + option);
  site.setup_file = arguments.text("setup");
  if (arguments.has("setup")) File::open_input(site.setup_file, "--setup");
  const std::string launcher = arguments.text("launcher", "srun");
  if (launcher != "srun" && launcher != "mpirun")
    refuse("command line: --launcher {} is not available; use srun or mpirun", excerpt(launcher));
  site.uses_mpirun = launcher == "mpirun";
  site.chains = arguments.has("chain");
  return site;
}

}  // namespace

Report slurm_command(const Arguments& arguments) {
  GivenJob given(arguments);
  Job& job = given.job;
  const SlurmSite site = read_site(arguments, job);
  std::vector<std::string> words = words_of(job, arguments.job_flags());
  if (job.parallel.policy.is(PolicyChoice::kAuto) && arguments.has("cluster"))
    words.push_back("--cluster=" + arguments.text("cluster"));
  if (job.output.dir.empty()) {
    job.output.dir = Path("runs") / (job.file.empty() ? "weft" : Path(job.file).stem());
    words.push_back("--output.dir=" + job.output.dir.string());
  }
  if (job.data.train.empty())
    fmt::print(stderr, "note: the job has no data.train; add it before you submit the script\n");
  const PlannedJob planned = given.plan();
  check_fits(job, planned, given.resources);
  return slurm_report(planned, given.cluster, site, programs_folder(), std::filesystem::current_path(), words);
}

}  // namespace weft
