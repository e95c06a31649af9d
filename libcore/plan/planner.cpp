#include "plan/planner.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "compile/padding.hpp"
#include "graph/ops/attention.hpp"
#include "hf/stacks.hpp"
#include "optimizer/optimizer.hpp"
#include "pipeline/schedule.hpp"
#include "plan/fitting.hpp"
#include "plan/fp8.hpp"
#include "plan/objectives.hpp"
#include "plan/pipelining.hpp"

namespace weft {
namespace {

/// Every run of logits reads the head's weight again, so runs are as long as this allows.
int64_t most_logits_bytes(const Target& target) { return int64_t{target.is_gpu() ? 1024 : 128} << 20; }

bool can_shrink(const Job& job, const PlannedJob& planned) {
  return !job.train.micro_batch && job.parallel.schedule.file.empty() &&
         planned.plan.micro_batch > planned.job.norm_group;
}

/// A snapshot takes only memory that the job leaves, and only if a save comes before the last step's.
void plan_snapshots(PlannedJob& planned, const Resources& resources) {
  const Job::Output& output = planned.job.output;
  const auto comes_early = [&](int64_t every) { return every > 0 && every < planned.job.train.steps; };
  // Saves that are half an hour apart cost little if they block.
  const bool saves_often = output.checkpoint_minutes > 0 && output.checkpoint_minutes < kUsualCheckpointMinutes;
  planned.takes_snapshots = output.background && planned.fits() &&
                            (comes_early(output.checkpoint_every) || comes_early(output.keep_every) || saves_often);
  for (int pp_rank = 0; pp_rank < count_of(planned.training.pp_ranks) && planned.takes_snapshots; ++pp_rank) {
    const int64_t bytes = planned.snapshot_bytes();
    const bool has_room =
        planned.plan.target.is_gpu()
            ? resources.host_memory == 0 ||
                  bytes + planned.training.pp_ranks[pp_rank].pool(Pool::kStore).bytes() <= resources.host_memory
            : planned.held_bytes(pp_rank) <= planned.job.memory_limit && !planned.plan.offloads_to_files;
    if (has_room) continue;
    planned.takes_snapshots = false;
    planned.notices.push_back(
        fmt::format("saves will block, since memory has no room for a snapshot of {} a rank", format_bytes(bytes)));
  }
}

void freeze(const Job& job, std::vector<Parameter>& parameters) {
  for (const std::string& pattern : job.model.freeze) {
    std::vector<std::string> others;
    for (Parameter& parameter : parameters) {
      const std::string& name = parameter.storage.name;
      const bool is_named = matches(pattern, name) || matches(pattern + ".*", name);
      parameter.is_frozen = parameter.is_frozen || is_named;
      if (is_named && name.ends_with(kRouterBias)) parameter.update = {};
      if (!is_named) others.push_back(name);
    }
    if (others.size() == parameters.size())
      job.reject("model.freeze", fmt::format("has {}, which matches no parameter; the nearest is {}", excerpt(pattern),
                                             nearest_name(pattern, others)));
  }
}

int64_t padded(const ResolvedJob& job, int64_t tokens) {
  return round_up(tokens, job.policy.sequence_multiple(job.mesh));
}

int64_t graph_length(const ResolvedJob& job) {
  return padded(job, job.target_len > 0 ? job.target_len : job.row_tokens);
}

/// A pair's answers usually lie end to end in one row. Not every GPU has a fast kernel for packed rows, so there each
/// gets a row, unless the policy could then part the two.
bool pairs_take_two_rows(const ResolvedJob& job) {
  return job.compares_pairs() && job.target.is_gpu() && !job.data.pack && job.policy.ops.empty() &&
         !job.parallel.policy.is(PolicyChoice::kAuto);
}

/// A scoring graph takes one sequence a row, whatever the objective.
Graph graph_of(const PlannedJob& planned, Purpose purpose) {
  const ResolvedJob& job = planned.job;
  const bool scores = purpose == Purpose::kScoring;
  const bool takes_two_rows = pairs_take_two_rows(job);
  const int64_t rows = int64_t{job.micro_batch} * job.mesh.replicas();
  const int64_t length = takes_two_rows ? padded(job, job.seq_len) : graph_length(job);
  Graph graph =
      build_graph(planned.model, {.purpose = purpose,
                                  .batch = takes_two_rows && !scores ? 2 * rows : rows,
                                  .seq_len = scores && job.compares_pairs() ? padded(job, job.seq_len) : length,
                                  .precision = job.precision,
                                  .vocabulary_multiple = job.policy.vocabulary_multiple(job.mesh),
                                  .is_packed = (job.data.pack && purpose == Purpose::kTraining) ||
                                               (job.compares_pairs() && !takes_two_rows && !scores),
                                  .positions = length,  // so that all of a job's programs have the same tables
                                  .context = job.seq_len,
                                  .adapter = job.lora,
                                  .beta = job.dpo.beta,
                                  .scored_rows = rows * job.microbatches,
                                  .expert_ranks = static_cast<int>(job.parallel.ep),
                                  .dispatch = job.parallel.dispatch,
                                  .balancing = job.moe,
                                  .source_len = job.target_len > 0 ? padded(job, job.seq_len) : 0,
                                  .norm_group = job.norm_group});
  freeze(job, graph.parameters);
  if (job.train.precision == Precision::kFP8) multiply_in_fp8(job, graph);
  return graph;
}

Program compile_evaluation(const PlannedJob& planned, const DumpSink& dump) {
  const DumpSink renamed = [&](const std::string& pass, const std::string& text) { dump("eval-" + pass, text); };
  return compile(graph_of(planned, Purpose::kEvaluation), planned.plan, Passes::kForwardOnly, dump ? renamed : dump);
}

Program compile_scoring(const PlannedJob& planned) {
  Graph graph = graph_of(planned, Purpose::kScoring);
  Plan plan = planned.plan;
  plan.stage_of_unit.resize(graph.layer_of_unit.size(), plan.stages() - 1);
  plan.axes_of_unit.erase(graph.nodes.back().unit);
  plan.rejected_start = 0;
  if (plan.separable_tokens > 0 && planned.job.compares_pairs())
    plan.separable_tokens = padded(planned.job, planned.job.seq_len);
  // DPO's reference is idle here. It stays only where a stage might be left with nothing else.
  if (!cuts_inside_layers(planned.job.parallel.partition)) drop_dead_nodes(graph);
  for (int index = 0; Node & node : graph.nodes) node.origin = index++;
  return compile(graph, plan, Passes::kForwardOnly);
}

bool has_distance_biases(const Node& node) {
  const auto* attention = dynamic_cast<const AttentionOp*>(node.op.get());
  return attention != nullptr && attention->options.shaping.has_table;
}

/// The model's whole tensors, in the order of their first parameters.
std::vector<Storage> tensors_with_slots(const Graph& graph, const Optimizer& optimizer) {
  std::map<std::string, std::vector<std::string>> slots;
  for (const Parameter& parameter : graph.parameters) {
    if (!parameter.is_of_base && !parameter.is_state)
      slots.emplace(parameter.storage.name, optimizer.rule_for(parameter).slots());
  }
  std::vector<Storage> tensors = stored_tensors(graph);
  for (Storage& tensor : tensors) tensor.slots = slots[tensor.name];
  return tensors;
}

PlannedJob outline(const Job& asked, const ModelSpec& model, const Resources& resources, int64_t most_rows) {
  PlannedJob planned{{}, with_objective(model, asked), {}, {}, {}, {}, {}, {}};
  const ResolvedJob& job = planned.job = resolve_job(asked, planned.model, resources, most_rows, planned.notices);
  const Graph& graph = planned.forward = graph_of(planned, Purpose::kTraining);
  if (std::ranges::all_of(graph.parameters, &Parameter::is_frozen))
    job.reject(job.model.freeze.empty() ? "model.path" : "model.freeze",
               "has only frozen layers, so there is nothing to train; thaw one");
  Plan& plan = planned.plan =
      make_plan(graph, job.mesh, job.target, job.policy, &planned.notices, static_cast<int>(job.parallel.ep));
  plan.micro_batch = job.micro_batch;
  plan.overlaps = job.parallel.overlap && job.target.is_gpu();
  plan.overlap_pieces = static_cast<int>(job.parallel.overlap_pieces.value_or(0));
  if (has_separable_tokens(graph)) plan.separable_tokens = graph_length(job);
  if (job.parallel.cp > 1 && (plan.separable_tokens == 0 || std::ranges::any_of(graph.nodes, has_distance_biases)))
    job.reject("parallel.cp",
               "needs a model whose tokens meet only in attention, and this one has another op that depends on their "
               "order; remove it, or use parallel.sequence");
  if (pairs_take_two_rows(job)) plan.rejected_start = padded(job, job.seq_len);
  plan.optimizer = std::make_shared<Optimizer>(job.optimizer.kind->make(job.optimizer));
  plan.offloads_to_files = !job.memory.offload_dir.empty();
  plan_pipeline(job, graph, plan);
  // The one key that takes the graph to fill in.
  planned.job.parallel.virtual_stages = ceil_div(plan.stages(), job.parallel.pp);
  planned.tensors = tensors_with_slots(graph, *plan.optimizer);
  return planned;
}

/// An outline's plan has no ZeRO, so that it serves for evaluation and for sketches too.
Plan with_zero(const PlannedJob& planned) {
  Plan plan = planned.plan;
  plan.zero_group = planned.job.zero_group;
  return plan;
}

void take_programs(Fitted fitted, const DumpSink& dump, PlannedJob& planned) {
  planned.memory_choices = std::move(fitted.choices);
  planned.plan = std::move(fitted.compiled.plan);
  planned.training = std::move(fitted.compiled.program);
  if (dump) compile(planned.forward, planned.plan, Passes::kForwardAndBackward, dump);
  if (!planned.job.data.eval.empty()) planned.evaluation = compile_evaluation(planned, dump);
  if (planned.job.eval.scores_rows) planned.scoring = compile_scoring(planned);
}

}  // namespace

Plan make_plan(const Graph& graph, const Mesh& mesh, const Target& target, const Policy& policy,
               std::vector<std::string>* notices, int expert_ranks) {
  Sharding sharding = apply_policy(policy, graph, mesh, expert_ranks);
  if (notices != nullptr) notices->insert(notices->end(), sharding.notices.begin(), sharding.notices.end());
  Plan plan{sharding.mesh, target, std::move(sharding.parameter_specs), sharding.sequence_axes};
  plan.axes_of_unit = std::move(sharding.axes_of_unit);
  plan.stage_of_unit.resize(graph.layer_of_unit.size());
  plan.schedule = make_schedule(ScheduleKind::k1F1B, {0}, 1);
  plan.optimizer = std::make_shared<Optimizer>(optimizer_kinds().front().make({}));
  plan.most_logits_bytes = most_logits_bytes(target);
  return plan;
}

PlannedJob plan_job(const Job& job, const ModelSpec& model, const Resources& resources, const DumpSink& dump) {
  // A microbatch that the user left open shrinks until the job fits, which is cheaper than recomputing or offloading.
  for (int64_t most_rows = job.train.batch;;) {
    PlannedJob planned = outline(job, model, resources, most_rows);
    const bool shrinks = can_shrink(job, planned);
    take_programs(
        fit_memory(planned.job, planned.forward, with_zero(planned), shrinks ? Automatic::kOff : Automatic::kOn), dump,
        planned);
    if (planned.fits() || !shrinks) {
      plan_snapshots(planned, resources);
      return planned;
    }
    most_rows = planned.training.micro_batch / 2;
  }
}

std::string decisions_of(const PlannedJob& planned) {
  const MemoryChoices& choices = planned.memory_choices;
  return dump_json({{"micro_batch", planned.job.micro_batch},
                    {"recomputed", choices.recomputed},
                    {"offload", choices.state.offload},
                    {"pool_bytes", choices.state.pool_bytes},
                    {"snapshots", planned.takes_snapshots}});
}

PlannedJob replan_job(const Job& job, const ModelSpec& model, const Resources& resources,
                      const std::string& decisions) {
  const Json decided = Json::parse(decisions);
  Job pinned = job;
  pinned.train.micro_batch = decided.at("micro_batch").get<int64_t>();
  PlannedJob planned = outline_job(pinned, model, resources);
  Fitted fitted{stated_choices(planned.job), {planned.forward, with_zero(planned), Passes::kForwardAndBackward}};
  decided.at("recomputed").get_to(fitted.choices.recomputed);
  decided.at("offload").get_to(fitted.choices.state.offload);
  decided.at("pool_bytes").get_to(fitted.choices.state.pool_bytes);
  fitted.compiled.finish(fitted.choices).verify();
  take_programs(std::move(fitted), {}, planned);
  planned.takes_snapshots = decided.at("snapshots");
  return planned;
}

PlannedJob outline_job(const Job& job, const ModelSpec& model, const Resources& resources) {
  return outline(job, model, resources, job.train.batch);
}

PlannedJob plan_evaluation(const Job& job, const ModelSpec& model, const Resources& resources) {
  PlannedJob planned = outline_job(job, model, resources);
  planned.plan.optimizer = nullptr;
  Compilation compiled(graph_of(planned, Purpose::kEvaluation), planned.plan, Passes::kForwardOnly);
  compiled.finish({}).verify();
  planned.plan = std::move(compiled.plan);
  planned.training = std::move(compiled.program);
  if (job.eval.scores_rows) planned.scoring = compile_scoring(planned);
  return planned;
}

Program plan_logits(const ModelSpec& model, GraphOptions options, const Target& target) {
  const Mesh mesh = Mesh::for_training(1, 1, 1);
  options.vocabulary_multiple = Policy().vocabulary_multiple(mesh);
  const Graph graph = build_graph(model, options);
  Plan plan = make_plan(graph, mesh, target);
  plan.optimizer = nullptr;
  plan.micro_batch = static_cast<int>(options.batch);
  return compile(graph, plan, Passes::kForwardOnly);
}

}  // namespace weft
