#include "planner/planner.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/file_shares.hpp"
#include "pipeline/schedule.hpp"
#include "planner/fitting.hpp"
#include "planner/objectives.hpp"
#include "planner/pipelining.hpp"
#include "planner/settings.hpp"

namespace weft {
namespace {

/// Every run of logits reads the head's weight again, so runs are as long as this allows.
int64_t most_logits_bytes(const Target& target) { return int64_t{target.is_gpu() ? 1024 : 128} << 20; }

bool can_shrink(const Job& job, const Plan& plan) {
  return !job.train.micro_batch && job.parallel.schedule.file.empty() && plan.micro_batch > 1;
}

/// A snapshot takes only memory that the job leaves, and only if a save comes before the last step's.
void plan_snapshots(PlannedJob& planned, const Resources& resources) {
  const Job::Output& output = planned.job.output;
  const auto comes_early = [&](int64_t every) { return every > 0 && every < planned.job.train.steps; };
  // Saves that are half an hour apart cost little if they block.
  const bool saves_often = output.checkpoint_minutes > 0 && output.checkpoint_minutes < kUsualCheckpointMinutes;
  planned.takes_snapshots = output.background && planned.fits() &&
                            (comes_early(output.checkpoint_every) || comes_early(output.keep_every) || saves_often);
  for (int stage = 0; stage < count_of(planned.training.stages) && planned.takes_snapshots; ++stage) {
    const int64_t bytes = planned.snapshot_bytes();
    const bool has_room =
        planned.plan.target.is_gpu()
            ? resources.host_memory == 0 ||
                  bytes + planned.training.stages[stage].pool(Pool::kStore).bytes() <= resources.host_memory
            : planned.held_bytes(stage) <= planned.job.memory.limit.bytes.value_or(INT64_MAX) &&
                  !planned.plan.offloads_to_files;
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
      if (!is_named) others.push_back(name);
    }
    if (others.size() == parameters.size())
      job.reject("model.freeze", fmt::format("has {}, which matches no parameter; the nearest is {}", excerpt(pattern),
                                             nearest_name(pattern, others)));
  }
}

/// `mesh` has the axes whole, as they are before a policy or ZeRO divides them.
Graph graph_of(const PlannedJob& planned, const Policy& policy, const Mesh& mesh, Purpose purpose) {
  const Job& job = planned.job;
  Graph graph = build_graph(planned.model, {purpose, job.train.micro_batch.value() * mesh.size(kDataAxis),
                                            round_up(job.data.seq_len.value(), policy.sequence_multiple(mesh)),
                                            precision_of(job, DeviceKind::kCpu), policy.vocabulary_multiple(mesh),
                                            job.data.pack && purpose == Purpose::kTraining});
  freeze(job, graph.parameters);
  return graph;
}

Program compile_evaluation(const PlannedJob& planned, const Policy& policy, const DumpSink& dump) {
  const Mesh& mesh = planned.plan.mesh;
  const Mesh whole_axes =
      Mesh::for_training(mesh.size(kDataAxis), mesh.size(kTensorAxis), mesh.size(kPipelineAxis), policy.further_axes);
  const DumpSink renamed = [&](const std::string& pass, const std::string& text) { dump("eval-" + pass, text); };
  return compile(graph_of(planned, policy, whole_axes, Purpose::kEvaluation), planned.plan, Passes::kForwardOnly,
                 dump ? renamed : dump);
}

PlannedJob outline(const Job& job, const ModelSpec& model, const Policy& policy, const Resources& resources,
                   int64_t most_rows) {
  check_objective(job, model);
  PlannedJob planned{job, model, {}, {}, {}, {}, {}, {}};
  const std::optional<Schedule> written = read_schedule_file(job);
  const Settings settings =
      resolve_settings(planned.job, planned.model, policy, resources, written, most_rows, planned.notices);
  const Graph& graph = planned.forward = graph_of(planned, policy, settings.mesh, Purpose::kTraining);
  if (std::ranges::all_of(graph.parameters, &Parameter::is_frozen))
    job.reject(job.model.freeze.empty() ? "model.path" : "model.freeze",
               "has only frozen layers, so there is nothing to train; thaw one");
  planned.tensors = stored_tensors(graph);
  Plan& plan = planned.plan = make_plan(graph, settings.mesh, settings.target, policy, &planned.notices);
  plan.micro_batch = settings.micro_batch;
  plan_pipeline(planned.job, graph, written, settings.microbatches, plan);
  return planned;
}

PlannedJob plan_once(const Job& job, const ModelSpec& model, const Policy& policy, const Resources& resources,
                     int64_t most_rows, const DumpSink& dump) {
  PlannedJob planned = outline(job, model, policy, resources, most_rows);
  Plan& plan = planned.plan;
  // A smaller microbatch is cheaper than recomputing or offloading.
  planned.training =
      fit_memory(planned.job, planned.forward, can_shrink(job, plan) ? Automatic::kOff : Automatic::kOn, plan, dump);
  if (!planned.job.data.eval.empty()) planned.evaluation = compile_evaluation(planned, policy, dump);
  return planned;
}

}  // namespace

DType precision_of(const Job& job, DeviceKind device) {
  const std::string& word = job.train.precision;
  return word == "bf16" || (word == "auto" && device == DeviceKind::kCuda) ? DType::kBF16 : DType::kF32;
}

Policy policy_of(const Job& job) {
  const Path& file = job.parallel.policy.file;
  Policy policy = file.empty() ? parse_policy(job.parallel.solved_policy, "the solved policy")
                               : parse_policy(read_text_file(file, "parallel.policy", kMostPolicyBytes), file);
  if (job.parallel.sequence && policy.sequence.text.empty()) policy.sequence.text = kTensorAxis;
  return policy;
}

bool PlannedJob::recomputes() const { return std::ranges::count(plan.recomputed, true) > 0; }

bool PlannedJob::offloads() const {
  return std::ranges::any_of(training.stages, [](const Stage& stage) { return stage.pool(Pool::kStore).bytes() > 0; });
}

int64_t PlannedJob::parameter_count() const {
  int64_t count = 0;
  for (const Storage& tensor : tensors) count += product_of(tensor.shape);
  return count;
}

int64_t PlannedJob::arena_bytes(int stage) const {
  return std::max(training.stages.at(stage).arena_bytes, evaluation ? evaluation->stages.at(stage).arena_bytes : 0);
}

int64_t PlannedJob::snapshot_bytes() const {
  return takes_snapshots ? size_of(DType::kF32) * FileShares(3 * parameter_count(), plan.mesh.ranks()).largest() : 0;
}

int64_t PlannedJob::held_bytes(int stage) const {
  const Stage& own = training.stages.at(stage);
  return weft::held_bytes(own, plan) - own.arena_bytes + arena_bytes(stage) +
         (plan.target.is_gpu() ? 0 : snapshot_bytes());
}

int64_t PlannedJob::peak_bytes() const {
  int64_t most = 0;
  for (int stage = 0; stage < count_of(training.stages); ++stage) most = std::max(most, held_bytes(stage));
  return most;
}

Plan make_plan(const Graph& graph, const Mesh& mesh, const Target& target, const Policy& policy,
               std::vector<std::string>* notices) {
  Sharding sharding = apply_policy(policy, graph, mesh);
  if (notices != nullptr) notices->insert(notices->end(), sharding.notices.begin(), sharding.notices.end());
  Plan plan{sharding.mesh, target, std::move(sharding.parameter_specs), sharding.sequence_axes};
  plan.axes_of_unit = std::move(sharding.axes_of_unit);
  plan.stage_of_unit.resize(graph.layer_of_unit.size());
  plan.schedule = make_schedule("1f1b", {0}, 1);
  plan.most_logits_bytes = most_logits_bytes(target);
  return plan;
}

Config read_model_config(const Job& job) {
  if (!is_folder(job.model.path) && (job.model.path.extension() != ".toml" || !is_present(job.model.path))) {
    job.reject("model.path",
               fmt::format("{}; name a Hugging Face folder, which holds config.json, or a layer file (.toml){}",
                           is_present(job.model.path) ? "is not a folder" : "does not exist", job.model.path_advice));
  }
  Config config = Config::read(job.model.path);
  const std::vector<std::string>& names = job.model.label_names;
  if (job.train.objective == "masked" && job.model.labels)
    job.reject("model.labels", "is for a classifier, but train.objective is masked; remove one of them");
  if (job.train.objective == "masked" && names.empty()) return as_masked_model(config, job.model.path);
  if (!job.model.labels && names.empty()) return config;
  if (config.is_layer_file() || describe_model(config).task.kind == TaskKind::kNextToken)
    job.reject("model.labels", "is for a BERT; remove it");
  return config.as_classifier(names.empty() ? job.model.labels.value() : std::ssize(names), names);
}

PlannedJob plan_job(const Job& job, const ModelSpec& model, const Resources& resources, const DumpSink& dump) {
  const Policy policy = policy_of(job);
  // A microbatch that the user left open shrinks until the job fits.
  for (int64_t most_rows = job.train.batch;;) {
    PlannedJob planned = plan_once(job, model, policy, resources, most_rows, dump);
    if (planned.fits() || !can_shrink(job, planned.plan)) {
      plan_snapshots(planned, resources);
      return planned;
    }
    most_rows = planned.training.micro_batch / 2;
  }
}

PlannedJob outline_job(const Job& job, const ModelSpec& model, const Resources& resources) {
  return outline(job, model, policy_of(job), resources, job.train.batch);
}

PlannedJob plan_evaluation(const Job& job, const ModelSpec& model, const Resources& resources) {
  PlannedJob planned = outline_job(job, model, resources);
  planned.plan.optimizer_state = false;
  planned.training = compile_evaluation(planned, policy_of(job), {});
  return planned;
}

Program plan_logits(const ModelSpec& model, GraphOptions options, const Target& target) {
  const Mesh mesh = Mesh::for_training(1, 1, 1);
  options.vocabulary_multiple = Policy().vocabulary_multiple(mesh);
  const Graph graph = build_graph(model, options);
  Plan plan = make_plan(graph, mesh, target);
  plan.optimizer_state = false;
  plan.micro_batch = static_cast<int>(options.batch);
  return compile(graph, plan, Passes::kForwardOnly);
}

}  // namespace weft
