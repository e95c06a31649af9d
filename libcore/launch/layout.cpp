#include "launch/layout.hpp"

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "job/keys.hpp"
#include "job/read.hpp"
#include "launch/cluster_probe.hpp"
#include "plan/objectives.hpp"
#include "probe/machine.hpp"
#include "report/forecast_reports.hpp"
#include "search/candidates.hpp"
#include "search/solver.hpp"

namespace weft {
namespace {

/// All that a decision follows from, but for the measured rates, which vary.
std::string premises_of(const Job& job, const Config& config, const Resources& resources, bool searches) {
  std::string text = fmt::format("{} {} {} {} {}", config.text(), resources.ranks, resources.memory,
                                 static_cast<int>(resources.device), searches);
  for (const auto& [key, value] : settings_of(job)) {
    if (key.starts_with("parallel.") || key.starts_with("memory.") || key.ends_with("batch") || key == "data.seq_len" ||
        key == "train.precision")
      text += fmt::format("\n{} {} {}", key, value.value_or(""), job.places.contains(key));
  }
  if (job.optimizer.kind != optimizer_kinds().data()) text += job.optimizer.kind->name;
  if (job.compares_pairs()) text += job.train.objective->facts.name;
  if (job.lora.rank > 0 || !job.lora.from.empty())
    text += fmt::format("\n{} {} {}", job.lora.rank, job.lora.from.filename().string(), join(job.lora.targets, " "));
  return fmt::format("{:016x}", hash_name(text));
}

/// Empty unless the folder has a whole record with these premises.
std::string kept_record(const Path& run, const std::string& premises) {
  if (!is_present(run / kLayoutName)) return "";
  std::string text = read_text_file(run / kLayoutName, "the run's layout", 2 * kMostPolicyBytes);
  const Json record = Json::parse(text, nullptr, false);
  const bool is_whole = record.is_object() && record.value("keys", Json()).is_object() &&
                        record.value("policy", Json()).is_string() &&
                        std::ranges::all_of(record["keys"], &Json::is_string);
  return is_whole && record.value("premises", Json()) == premises ? text : "";
}

Json decide(const Job& job, const ModelSpec& model, const Resources& resources, const Cluster& cluster, bool searches,
            std::vector<std::string>& notices) {
  resources_on(cluster, job, resources.ranks);
  if (cluster.device != resources.device)
    refuse("{}: is for another kind of device than this launch has; name another profile, or none", cluster.place);
  if (!searches) {
    const PlannedJob planned = plan_with_solver(job, model, resources, cluster);
    notices = planned.notices;
    return {{"keys", {{"train.micro_batch", std::to_string(planned.plan.micro_batch)}}},
            {"policy", planned.job.parallel.solved_policy}};
  }
  const SearchResult result = search_plans(job, model, resources, cluster);
  if (result.plans.empty()) refuse("--auto: {}", nothing_fits(result, job, resources));
  const FoundPlan& best = result.plans.front();
  notices.push_back(fmt::format("--auto chose {}, and expects {} a step", layout_text(best.planned),
                                format_seconds(best.forecast.step_seconds())));
  const auto settings = settings_of(best.job);
  Json keys = Json::object();
  for (const char* key : kSearchedKeys) {
    std::string word = settings.at(key).value_or("auto");
    std::erase(word, '"');
    if (key != std::string_view("parallel.schedule") || best.job.parallel.schedule.file.empty()) keys[key] = word;
  }
  return {{"keys", keys}, {"policy", best.job.parallel.solved_policy}};
}

}  // namespace

DecidedLayout decide_layout(const World& world, const Hardware& hardware, const Job& job, const LayerTypes& types,
                            const LayoutRequest& request) {
  DecidedLayout decided{job};
  if (!request.searches && !job.parallel.policy.is(PolicyChoice::kAuto)) {
    if (!request.cluster_file.empty())
      decided.notices.emplace_back("--cluster is unused without --auto or parallel.policy = auto");
    return decided;
  }
  const Resources& resources = hardware.resources();
  std::optional<ModelSpec> model;
  std::string premises;
  world.on_root([&] {
    const Config config = read_model_config(job);
    model = describe_model(config, types);
    premises = premises_of(job, config, resources, request.searches);
    decided.record = kept_record(job.output.dir, premises);
    if (!decided.record.empty()) decided.notices.emplace_back("the layout is the one that this run chose before");
  });
  if (world.sum(decided.record.empty() ? 0 : 1) == 0) {
    std::optional<Cluster> cluster;
    if (request.cluster_file.empty() && (hardware.gpu() != nullptr || !hardware.is_one_node())) {
      const auto wait = world.awaiting();
      cluster = probe_cluster(world, hardware, {precision_of(job, resources.device)}, kQuickSteps);
    }
    world.on_root_quietly([&] {
      Job on_device = job;
      on_device.train.device = hardware.gpu() != nullptr ? DeviceChoice::kCuda : DeviceChoice::kCpu;
      if (!cluster)
        cluster = request.cluster_file.empty() ? this_machine(on_device, hardware.node())
                                               : read_cluster(request.cluster_file);
      Json record = decide(job, model.value(), resources, *cluster, request.searches, decided.notices);
      record["premises"] = premises;
      decided.record = dump_json(record) + "\n";
    });
  }
  decided.record = world.broadcast(decided.record);
  world.together([&] {
    const Json record = Json::parse(decided.record);
    FlagValues flags;
    for (const auto& [key, word] : record["keys"].items()) flags[key] = {word.get<std::string>()};
    apply_flags(decided.job, flags, (job.output.dir / kLayoutName).string());
    decided.job.parallel.solved_policy = record["policy"];
  });
  return decided;
}

void check_layout_files(const Job& job, const LayoutRequest& request, OutputGuard& guard) {
  if (!request.searches && !job.parallel.policy.is(PolicyChoice::kAuto)) return;
  // A record that is not whole is decided again.
  const bool is_a_run = !checkpoint_steps(job.output.dir).empty();
  guard.check_within_folder(job.output.dir / kLayoutName, "the run's layout",
                            [&](const Path& file) { return is_a_run || marked_by({R"({"keys":{)"})(file); });
  if (job.parallel.policy.file.empty())
    guard.check_within_folder(job.output.dir / kSolvedPolicyName, "the run's solved policy", is_solved_policy());
}

void keep_layout(const std::string& record, Job& job) {
  if (record.empty()) return;
  write_atomically(job.output.dir / kLayoutName, record);
  if (job.parallel.solved_policy.empty()) return;
  job.parallel.policy = {{}, job.output.dir / kSolvedPolicyName};
  write_atomically(job.parallel.policy.file, job.parallel.solved_policy);
}

}  // namespace weft
