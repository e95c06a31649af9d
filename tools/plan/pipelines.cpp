#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/atomic_file.hpp"
#include "pipeline/drawing.hpp"
#include "pipeline/schedule.hpp"
#include "tools/plan/commands.hpp"

namespace weft {
namespace {

constexpr int64_t kHeaviestItem = int64_t{1} << 44;

int required_count(const Arguments& arguments, const std::string& flag) {
  if (!arguments.has(flag)) refuse("command line: --{} is missing; give it, or a job", flag);
  return static_cast<int>(arguments.count(flag, 1, 1, kMostMicrobatches));
}

Schedule given_schedule(const Arguments& arguments) {
  if (has_job(arguments)) return plan_given_job(arguments).plan.schedule;
  const std::string name = arguments.text("name", "1f1b");
  const std::optional<ScheduleKind> kind = spelled<ScheduleKind>(name);
  if (!kind) {
    if (!is_present(name))
      refuse("command line: --name {} is not available; use {}, or a CSV file", excerpt(name),
             join(words_of(ScheduleKind{}), ", "));
    Schedule schedule = parse_schedule(read_text_file(name, "the schedule", kMostScheduleBytes), name);
    const int ranks = count_of(schedule.passes);
    for (const auto& [flag, own] : {std::pair{"pp", ranks},
                                    {"microbatches", schedule.microbatches},
                                    {"virtual-stages", static_cast<int>(ceil_div(schedule.stages(), ranks))}}) {
      if (arguments.count(flag, own, 1, kMostMicrobatches) != own)
        refuse("command line: --{} disagrees with the {} of {}; remove it", flag, own, name);
    }
    return schedule;
  }
  const int ranks = required_count(arguments, "pp");
  const int microbatches = required_count(arguments, "microbatches");
  const int64_t virtual_stages = arguments.count("virtual-stages", usual_virtual_stages(*kind), 1, kMostMicrobatches);
  if (virtual_stages * ranks * microbatches > kMostPasses) {
    refuse("command line: that is over {} forward passes; lower --microbatches", with_commas(kMostPasses));
  }
  return make_schedule(*kind, usual_placement(*kind, ranks, static_cast<int>(virtual_stages)), microbatches);
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 120;
}

}  // namespace

Report partition_command(const Arguments& arguments) {
  if (has_job(arguments)) return partition_report(plan_given_job(arguments));
  const std::vector<int64_t> weights = parsed_counts(arguments, "weights", 0, kHeaviestItem);
  const int ranks = required_count(arguments, "pp");
  const auto virtual_stages = static_cast<int>(arguments.count("virtual-stages", 1, 1, kMostMicrobatches));
  const std::string policy = arguments.text("policy", "balanced");
  const std::vector<std::string> policies{"uniform", "balanced", "compute", "graph", "graph-balanced"};
  if (std::ranges::count(policies, policy) == 0)
    refuse("command line: --policy {} is not for bare weights; use {}", excerpt(policy), alternatives(policies));
  if (int64_t{ranks} * virtual_stages > std::ssize(weights)) {
    refuse("command line: --pp {} makes {}, so some would be empty with {}; use fewer", ranks,
           counted(int64_t{ranks} * virtual_stages, "stage"), counted(std::ssize(weights), "weight"));
  }
  const Cuts cuts = policy == "uniform" ? uniform_cuts(count_of(weights), ranks, virtual_stages)
                                        : balanced_cuts(weights, ranks * virtual_stages);
  return partition_report(weights, cuts, usual_placement(ScheduleKind::kInterleaved, ranks, virtual_stages));
}

Report schedule_command(const Arguments& arguments) {
  check_outputs(arguments);
  const Schedule schedule = given_schedule(arguments);
  if (arguments.has("svg")) {
    write_atomically(
        arguments.text("svg"),
        draw_as_svg(schedule,
                    fmt::format("{}{} on {}, {}", arguments.has("name") ? arguments.text("name") + ": " : "",
                                counted(schedule.stages(), "stage"), counted(count_of(schedule.passes), "rank"),
                                counted(schedule.microbatches, "microbatch"))));
  }
  return schedule_report(schedule, terminal_columns());
}

}  // namespace weft
