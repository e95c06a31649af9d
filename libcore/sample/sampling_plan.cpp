#include "sample/sampling_plan.hpp"

#include <bit>

#include "base/error.hpp"
#include "base/text.hpp"
#include "plan/planner.hpp"

namespace weft {
namespace {

int64_t usual_batch(const Target& target) { return target.is_gpu() ? 64 : 16; }

/// Prompts go through in runs of this many tokens, which keep the device's products busy.
int64_t prompt_run(const Target& target) { return target.is_gpu() ? 1024 : 128; }

Program compile_run(const TrainedModel& model, const SamplingShape& shape, int64_t tokens, const Target& target) {
  const Mesh mesh = Mesh::for_training(1, 1, 1);
  const Graph graph = sampling_graph(model, shape, tokens, Policy().vocabulary_multiple(mesh));
  Plan plan = make_plan(graph, mesh, target);
  plan.optimizer = nullptr;
  plan.micro_batch = model.can_cache ? static_cast<int>(tokens) : 1;
  return compile(graph, plan, Passes::kForwardOnly);
}

/// Each run is about half of the one before, so that less than half of any is padding.
SamplingPlan plan_runs(const TrainedModel& model, const SamplingShape& shape, const Target& target) {
  if (!model.can_cache && shape.source == 0) return {shape, {compile_run(model, shape, shape.window, target)}};
  SamplingPlan plan{shape, {}};
  const int64_t longest =
      model.can_cache ? std::clamp(prompt_run(target), shape.slots, shape.slots * shape.window) : shape.window;
  for (uint64_t tokens = longest; tokens > 0; tokens = std::bit_floor(tokens - 1))
    plan.programs.push_back(compile_run(model, shape, static_cast<int64_t>(tokens), target));
  return plan;
}

}  // namespace

int64_t SamplingPlan::arena_bytes() const {
  return std::ranges::max(transformed(programs, [](const Program& run) { return run.pp_ranks.front().arena_bytes; }));
}

SamplingPlan plan_sampling(const TrainedModel& model, const SamplingDevice& device, int64_t texts, int64_t prompt,
                           int64_t drawn, std::optional<int64_t> batch) {
  const Target& target = device.target();
  const bool has_source = model.spec.task.facts().has_source;
  if (has_source && std::max(prompt, drawn) > model.window)
    refuse("command line: the prompt has {} and --tokens is {}; use at most {} of each", counted(prompt, "token"),
           with_commas(drawn), with_commas(model.window));
  // Without a cache, one text's whole window already fills a run.
  SamplingShape shape{model.can_cache ? std::min(texts, batch.value_or(usual_batch(target))) : 1,
                      std::min(model.window, (has_source ? 0 : prompt) + drawn), device.precision(),
                      has_source ? prompt : 0};
  for (const int64_t room = device.room();; shape.slots /= 2) {
    SamplingPlan plan = plan_runs(model, shape, target);
    // A host gives a cache its pages only as the text grows, and most texts stop early.
    if (plan.arena_bytes() <= room || (shape.slots == 1 && !target.is_gpu())) return plan;
    if (!batch && shape.slots > 1) continue;
    refuse("command line: the model and {} of {} need {}, but the {} has {} for them; {}", counted(shape.slots, "text"),
           counted(shape.window, "token"), format_bytes(plan.arena_bytes()), target.is_gpu() ? "GPU" : "node",
           format_bytes(room), shape.slots > 1 ? "lower --batch or --tokens" : "lower --tokens, or use --device cpu");
  }
}

}  // namespace weft
