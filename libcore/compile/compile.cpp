#include "compile/compile.hpp"

#include "compile/passes.hpp"
#include "graph/autodiff.hpp"
#include "memory/arena.hpp"
#include "memory/chunking.hpp"
#include "memory/recompute.hpp"
#include "pipeline/play.hpp"
#include "pipeline/schedule.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

Program add_timelines(Program program, const Schedule& schedule) {
  std::vector<Timeline> timelines = add_transfers(program.has_backward ? schedule : forward_only(schedule));
  for (size_t i = 0; i < timelines.size(); ++i) program.stages[i].timeline = std::move(timelines[i]);
  return program;
}

Graph add_backward(Graph graph, const Plan& plan) {
  graph = differentiate(std::move(graph));
  return plan.schedule.has(ActionKind::kWeights) ? separate_weight_gradients(std::move(graph)) : graph;
}

Graph checked(const char* pass, Graph graph, const Mesh* mesh, const DumpSink& dump) {
  if (dump) dump(pass, to_string(graph, mesh));
  verify(graph);
  return graph;
}

}  // namespace

Graph shard_graph(const Graph& forward, const Plan& plan, Passes passes, const DumpSink& dump) {
  Graph graph = checked("1-build", forward, nullptr, dump);
  const Placement placement = place(graph, plan);
  if (dump) dump("2-plan", to_string(plan, graph) + to_string(placement, graph, plan.mesh));
  if (passes == Passes::kForwardAndBackward)
    graph = checked("3-differentiate", add_backward(std::move(graph), plan), nullptr, dump);
  return checked("4-reshard", insert_reshards(std::move(graph), plan, placement), &plan.mesh, dump);
}

Graph fuse_graph(Graph sharded, const Plan& plan, Checks checks, const DumpSink& dump) {
  if (!sharded.gradients.empty()) sharded = recompute(std::move(sharded), plan);
  Graph fused = add_relays(fuse_rotations(fuse(std::move(sharded), plan), plan), plan);
  if (checks == Checks::kNone) return fused;
  return checked("5-fuse", std::move(fused), &plan.mesh, dump);
}

Program lower_graph(const Graph& fused, const Plan& plan, Checks checks, const DumpSink& dump) {
  const auto pass = [&](const char* name, Program program, std::initializer_list<void (*)(const Program&)> verifiers) {
    if (dump) dump(name, to_string(program));
    for (const auto verifier : verifiers) {
      if (checks == Checks::kEveryPass) verifier(program);
    }
    return program;
  };
  Program program = pass("6-cut", cut_stages(fused, plan), {verify_instructions});
  program = pass("7-expand", add_epilogues(merge_products(expand_head(std::move(program), plan))), {});
  program = pass("8-schedule", add_moves(add_timelines(std::move(program), plan.schedule), plan),
                 {verify_instructions, verify_timelines, verify_moves, verify_gradients});
  return pass("9-allocate", allocate(std::move(program)), {verify_memory});
}

void verify(const Program& program) {
  for (const auto verifier : {verify_instructions, verify_timelines, verify_moves, verify_gradients, verify_memory})
    verifier(program);
}

Program compile(const Graph& forward, Plan plan, Passes passes, const DumpSink& dump) {
  const Graph fused = fuse_graph(shard_graph(forward, plan, passes, dump), plan, Checks::kEveryPass, dump);
  if (plan.state.empty()) plan.state = plan_state(fused, plan, {});
  return lower_graph(fused, plan, Checks::kEveryPass, dump);
}

}  // namespace weft
