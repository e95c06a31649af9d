#include "tools/plan/given_job.hpp"

#include "plan/objectives.hpp"
#include "probe/machine.hpp"
#include "search/solver.hpp"
#include "tools/plan/by_data.hpp"

namespace weft {
namespace {

int ranks_given(const Arguments& arguments) {
  return arguments.has("ranks") ? static_cast<int>(arguments.count("ranks", 1, 1, kMostRanks)) : kAsFewAsNeeded;
}

Job resolved_job(const Arguments& arguments) {
  Job job = read_given_job(arguments);
  resolve_by_data(job, arguments.job_flags());
  return job;
}

}  // namespace

Job read_given_job(const Arguments& arguments) {
  FlagValues flags = arguments.job_flags();
  for (const auto& [flag, key] : {std::pair{"pp", "parallel.pp"},
                                  {"virtual-stages", "parallel.virtual_stages"},
                                  {"policy", "parallel.partition"},
                                  {"name", "parallel.schedule"},
                                  {"search", "memory.chunk_search"},
                                  {"split-number", "memory.split_number"},
                                  {"allocate-factor", "memory.allocate_factor"},
                                  {"limit", "memory.limit"}}) {
    if (arguments.has(flag)) flags[key] = {arguments.text(flag)};
  }
  return read_job(arguments.positional().size() > 1 ? arguments.positional()[1] : "", flags, JobUse::kPlanning);
}

GivenJob::GivenJob(const Arguments& arguments)
    : job(resolved_job(arguments)), model(describe_model(read_model_config(job))) {
  int ranks = ranks_given(arguments);
  if (ranks == kAsFewAsNeeded) ranks = outline_job(job, model, {kAsFewAsNeeded}).plan.mesh.ranks();
  cluster = arguments.has("cluster") ? read_cluster(arguments.text("cluster")) : this_machine(job, read_node_limits());
  resources = resources_on(cluster, job, ranks);
  if (!arguments.has("cluster"))
    resources.threads = std::min(resources.threads, threads_asked_of_openmp().value_or(INT_MAX));
}

PlannedJob GivenJob::plan() const { return plan_with_solver(job, model, resources, cluster); }

PlannedJob plan_given_job(const Arguments& arguments) {
  if (arguments.has("cluster") || read_given_job(arguments).parallel.policy.is(PolicyChoice::kAuto))
    return GivenJob(arguments).plan();
  const Job job = resolved_job(arguments);
  return plan_job(
      job, describe_model(read_model_config(job)),
      {ranks_given(arguments), 1, job.train.device == DeviceChoice::kCuda ? DeviceKind::kCuda : DeviceKind::kCpu});
}

}  // namespace weft
