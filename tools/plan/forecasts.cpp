#include "base/atomic_file.hpp"
#include "job/keys.hpp"
#include "report/forecast_reports.hpp"
#include "search/solver.hpp"
#include "tools/plan/commands.hpp"

namespace weft {
namespace {

constexpr const char* kSearchHeading = "# Found by weft-plan search";

Path policy_beside(Path job_file) { return job_file.replace_extension(".policy.toml"); }

void write_report(const Arguments& arguments, const std::vector<FoundPlan>& plans, const Cluster& cluster,
                  Report& report) {
  if (!arguments.has("report")) return;
  write_atomically(arguments.text("report"), html_report(plans, cluster));
  report.text += fmt::format("The report is in {}.\n", arguments.text("report"));
}

void write_job(const Path& file, const Job& asked, const FoundPlan& best, const Cluster& cluster, Report& report) {
  Job job = best.job;
  job.train.steps = asked.train.steps;
  job.train.epochs = asked.train.epochs;
  job.train.tokens = asked.train.tokens;
  if (!job.parallel.solved_policy.empty()) {
    job.parallel.policy = {{}, policy_beside(file)};
    write_atomically(job.parallel.policy.file, job.parallel.solved_policy);
  }
  const std::string launch = counted(best.planned.plan.mesh.ranks(), "rank");
  write_atomically(file, fmt::format("{}, for {} of {}.\n\n{}", kSearchHeading, launch, excerpt(cluster.name),
                                     to_toml(job, Keys::kSet)));
  report.json["output"] = file.string();
  report.text +=
      fmt::format("The best is in {}, for weft-train on {}{}.\n", file.string(), launch,
                  job.data.train.empty() || job.output.dir.empty() ? ", with --data.train and --output.dir" : "");
}

}  // namespace

void check_outputs(const Arguments& arguments) {
  const std::string& command = arguments.positional().front();
  if (!arguments.has("output") && !arguments.has("report") && !arguments.has("svg")) return;
  std::vector<Input> inputs{{"--cluster", arguments.text("cluster")}, {"--name", arguments.text("name")}};
  std::optional<Job> job;
  if (has_job(arguments))
    std::ranges::copy(inputs_of(job.emplace(read_given_job(arguments))), std::back_inserter(inputs));
  OutputGuard guard(inputs, arguments.has("force"));
  const auto check = [&](const char* flag, const IsOwnOutput& is_own) {
    if (arguments.has(flag)) guard.check(arguments.text(flag), fmt::format("--{}", flag), is_own);
  };
  check("output", command == "shard" ? is_solved_policy() : marked_by({kSearchHeading}));
  check("report", marked_by({"default-src 'none'; style-src 'unsafe-inline'\">\n<title>"}));
  check(
      "svg",
      marked_by({"font-size=\"11\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"10\" y=\"22\""}));
  if (command == "search" && arguments.has("output") && job && job->parallel.policy.file.empty())
    guard.check(policy_beside(arguments.text("output")), "the solved policy", is_solved_policy());
}

Report fit_command(const Arguments& arguments) {
  check_outputs(arguments);
  const GivenJob given(arguments);
  std::vector<FoundPlan> plans(1);
  auto& [job, planned, known] = plans.front();
  job = given.job;
  planned = given.plan();
  known = forecast(planned, given.cluster);
  Report report = fit_report(planned, known, given.cluster);
  write_report(arguments, plans, given.cluster, report);
  return report;
}

Report search_command(const Arguments& arguments) {
  if (!arguments.has("ranks")) refuse("command line: --ranks is missing; say how many the job will have");
  check_outputs(arguments);
  const SearchOptions options{static_cast<int>(arguments.count("plans", 5, 1, 100)),
                              arguments.number("effort", 1, 0.01)};
  const GivenJob given(arguments);
  const SearchResult result = search_plans(given.job, given.model, given.resources, given.cluster, options);
  Report report = search_report(result, given.cluster);
  if (result.plans.empty()) {
    if (arguments.has("json")) fmt::print("{}\n", dump_json(report.json));
    refuse("{}", nothing_fits(result, given.job, given.resources));
  }
  if (arguments.has("output"))
    write_job(arguments.text("output"), read_given_job(arguments), result.plans.front(), given.cluster, report);
  write_report(arguments, result.plans, given.cluster, report);
  return report;
}

}  // namespace weft
