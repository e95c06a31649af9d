#include "compile/passes/passes.hpp"
#include "pipeline/play.hpp"
#include "pipeline/schedule.hpp"

namespace weft {

Program add_timelines(Program program, const Plan& plan) {
  std::vector<Timeline> timelines = add_transfers(program.has_backward ? plan.schedule : forward_only(plan.schedule));
  for (size_t i = 0; i < timelines.size(); ++i) program.pp_ranks[i].timeline = std::move(timelines[i]);
  return program;
}

}  // namespace weft
