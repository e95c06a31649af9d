#include "report/forecast_reports.hpp"

#include <cmath>

#include "base/text.hpp"
#include "memory/usage.hpp"
#include "report/memory_reports.hpp"

namespace weft {
namespace {

std::string three_digits(double value) {
  return value >= 100 ? with_commas(std::llround(std::min(value, 9e18))) : fmt::format("{:.3g}", value);
}

std::string fit_text(const PlannedJob& planned, const Forecast& forecast, const Cluster& cluster) {
  const std::string need = fmt::format("{} on the fullest rank, of {}", format_bytes(planned.peak_bytes()),
                                       format_bytes(planned.job.memory.limit.bytes.value_or(0)));
  const std::string host = forecast.host_bytes == 0
                               ? ""
                               : fmt::format(", and {} on its host, of {}", format_bytes(forecast.host_bytes),
                                             format_bytes(cluster.node_memory));
  return forecast.fits ? "fits: " + need + host : "DOES NOT FIT: " + need + host + "; weft-plan search finds what does";
}

std::string run_text(const ResolvedJob& job, const Forecast& forecast, const Cluster& cluster) {
  if (!forecast.run_seconds || !forecast.device_hours) return "of unknown length; give data.train or train.steps";
  const double seconds = *forecast.run_seconds;
  return fmt::format("{} in {}, {} {}-hours", counted(job.train.steps, "step"),
                     seconds < 86400 ? format_duration(seconds) : three_digits(seconds / 86400) + " days",
                     three_digits(*forecast.device_hours), cluster.has_gpus() ? "GPU" : "core");
}

Json figures_of(const PlannedJob& planned, const Forecast& forecast, const Cluster& cluster) {
  const ResolvedJob& job = planned.job;
  return {
      {"fits", forecast.fits},
      {"peak_bytes", planned.peak_bytes()},
      {"step_seconds", forecast.step_seconds()},
      {"step_seconds_range", forecast.step_range},
      {"limit_bytes", job.memory.limit.bytes.value_or(0)},
      {"compute_seconds", forecast.mean.compute},
      {"communication_seconds", forecast.mean.communication},
      {"bubble_seconds", forecast.mean.bubble},
      {"exposed_seconds",
       {{"in_passes", forecast.mean.in_passes},
        {"pipeline", forecast.mean.in_messages},
        {"data", forecast.mean.in_chunks},
        {"offload", forecast.mean.in_offload}}},
      {"slowdown_seconds", forecast.mean.slowdown},
      {"traffic_seconds", forecast.mean.traffic},
      {"limited_by", forecast.limit},
      {"tokens_per_second", forecast.tokens_per_second},
      {"mfu", forecast.mfu},
      {"days", forecast.run_seconds ? Json(*forecast.run_seconds / 86400) : Json()},
      {cluster.has_gpus() ? "gpu_hours" : "core_hours", forecast.device_hours ? Json(*forecast.device_hours) : Json()},
      {"checkpoint_bytes", forecast.checkpoint_bytes},
      {"parameters", planned.parameter_count()},
      {"active_parameters", planned.active_parameter_count()},
      {"ranks", planned.plan.mesh.ranks()},
      {"dp", job.mesh.replicas()},
      {"cp", job.parallel.cp},
      {"tp", job.parallel.tp},
      {"pp", job.parallel.pp},
      {"ep", job.parallel.ep},
      {"dispatch", to_string(resolved(job.parallel.dispatch, job.parallel.ep, planned.model.mixture.picks))},
      {"sequence", job.parallel.sequence},
      {"schedule", job.parallel.schedule.text()},
      {"virtual_stages", job.parallel.virtual_stages.value()},
      {"micro_batch", planned.training.micro_batch},
      {"microbatches", planned.training.microbatches},
      {"zero", job.zero},
      {"zero_group", job.zero_group},
      {"recompute", to_string(planned.recomputes() ? job.memory.recompute : Recompute::kNone)},
      {"offload", to_string(planned.offloads() ? job.memory.offload : OffloadChoice::kNone)}};
}

void add_basis(const Cluster& cluster, const std::vector<std::string>& notices, Report& report) {
  report.json["cluster"] = cluster.name;
  report.json["measured"] = cluster.is_measured;
  report.json["basis"] = basis_text(cluster);
  report.json["notices"] = notices;
  report.text += "\n" + basis_text(cluster) + "\n";
  for (const std::string& notice : notices) report.text += "note: " + notice + "\n";
}

}  // namespace

std::string format_seconds(double seconds) {
  if (seconds == 0) return "0";
  return seconds < 1e-3 ? three_digits(seconds * 1e6) + " us"
                        : (seconds < 1 ? three_digits(seconds * 1e3) + " ms" : three_digits(seconds) + " s");
}

std::string layout_text(const PlannedJob& planned) {
  const ResolvedJob& job = planned.job;
  const Job::Parallel& parallel = job.parallel;
  std::string text = fmt::format("dp {}{}, tp {}{}, pp {}", job.mesh.replicas(),
                                 parallel.cp > 1 ? fmt::format(", cp {}", parallel.cp) : "", parallel.tp,
                                 parallel.sequence && parallel.tp > 1 ? " with sequence" : "", parallel.pp);
  if (planned.plan.stages() > 1) text += " by " + job.parallel.schedule.text();
  if (parallel.virtual_stages > 1) text += fmt::format(" x {}", *parallel.virtual_stages);
  if (parallel.ep > 1)
    text += fmt::format(", ep {} by {}", parallel.ep,
                        to_string(resolved(parallel.dispatch, parallel.ep, planned.model.mixture.picks)));
  text += fmt::format(", microbatch {}", planned.training.micro_batch);
  if (planned.plan.zero_group > 1) text += fmt::format(", ZeRO {}", job.zero);
  if (planned.plan.zero_group > 1 && job.zero_group < parallel.data_ranks())
    text += fmt::format(" in groups of {}", job.zero_group);
  if (planned.recomputes()) text += ", recompute " + to_string(job.memory.recompute);
  if (planned.offloads()) text += ", offload " + to_string(job.memory.offload);
  if (!planned.plan.axes_of_unit.empty() && parallel.policy.is(PolicyChoice::kAuto)) text += ", solved policy";
  return text;
}

std::string basis_text(const Cluster& cluster) {
  return cluster.is_measured ? "Times are predicted from weft's measurement of this hardware."
                             : "Times are estimates from published figures: weft has not run on this hardware. "
                               "weft-probe measures yours.";
}

std::vector<std::pair<std::string, std::string>> headlines(const PlannedJob& planned, const Forecast& forecast,
                                                           const Cluster& cluster) {
  const ResolvedJob& job = planned.job;
  std::vector<std::pair<std::string, std::string>> lines{
      {"model", fmt::format("{}, {}, {}; {} a step", planned.model.family, planned.parameters_text(),
                            to_string(job.train.precision), planned.rows_text())},
      {"cluster", fmt::format("{} of {}", counted(planned.plan.mesh.ranks(), "rank"), excerpt(cluster.name))},
      {"layout", layout_text(planned)},
      {"memory", fit_text(planned, forecast, cluster)},
      {"step", fmt::format("{}: {} compute, {} exposed communication, {} bubble",
                           format_seconds(forecast.step_seconds()), format_seconds(forecast.mean.compute),
                           format_seconds(forecast.mean.communication), format_seconds(forecast.mean.bubble))},
      {"range", fmt::format("{} to {} a step, by the errors of earlier predictions",
                            format_seconds(forecast.step_range[0]), format_seconds(forecast.step_range[1]))},
      {"speed", fmt::format("{} tokens/s, MFU {:.1f}%; limited by {}", three_digits(forecast.tokens_per_second),
                            100 * forecast.mfu, forecast.limit)},
      {"run", run_text(job, forecast, cluster)},
      {"checkpoint", format_bytes(forecast.checkpoint_bytes)}};
  if (planned.recomputes()) lines.insert(lines.begin() + 3, {"recomputes", recomputed_text(recomputed_ops(planned))});
  return lines;
}

Table time_table(const PlannedJob& planned, const Forecast& forecast) {
  Table table{{"stage", "compute", "communication", "bubble", "layers"}};
  for (size_t index = 0; index < forecast.simulation.pp_ranks.size(); ++index) {
    const RankTimes& times = forecast.simulation.pp_ranks[index];
    const auto spans = transformed(planned.training.pp_ranks[index].stages, &Stage::layers_text);
    table.push_back({std::to_string(index), format_seconds(times.compute), format_seconds(times.communication),
                     format_seconds(times.bubble), join(spans, "; ")});
  }
  return table;
}

Table plans_table(const std::vector<FoundPlan>& plans) {
  Table table{{"step", "tokens/s", "MFU", "memory", "layout", "limited by"}};
  for (const auto& [job, planned, forecast] : plans) {
    table.push_back({format_seconds(forecast.step_seconds()), three_digits(forecast.tokens_per_second),
                     fmt::format("{:.1f}%", 100 * forecast.mfu), format_bytes(planned.peak_bytes()),
                     layout_text(planned), forecast.limit});
  }
  return table;
}

Report fit_report(const PlannedJob& planned, const Forecast& forecast, const Cluster& cluster) {
  Report report{"", figures_of(planned, forecast, cluster)};
  for (const auto& [heading, text] : headlines(planned, forecast, cluster))
    report.text += fmt::format("{:12}{}\n", heading, text);
  report.text += "\n" + aligned(memory_table(planned)) + "\n" + aligned(time_table(planned, forecast));
  for (int index = 0; index < count_of(planned.training.pp_ranks); ++index) {
    const MemoryUse use = memory_use(planned.training.pp_ranks[index]);
    const RankTimes& times = forecast.simulation.pp_ranks[index];
    report.json["stages"].push_back({{"held_bytes", planned.held_bytes(index)},
                                     {"weights", use.weights},
                                     {"gradients", use.gradients},
                                     {"optimizer", use.optimizer},
                                     {"chunk_pools", use.blocks},
                                     {"activations", use.activations},
                                     {"scratch", use.scratch},
                                     {"offloaded", use.offloaded},
                                     {"snapshot", planned.snapshot_bytes()},
                                     {"compute_seconds", times.compute},
                                     {"communication_seconds", times.communication},
                                     {"bubble_seconds", times.bubble}});
  }
  report.json["recomputed"] = Json::array();
  for (const auto& [layers, count, ops] : recomputed_ops(planned))
    report.json["recomputed"].push_back({{"layers", layers}, {"count", count}, {"ops", ops}});
  add_basis(cluster, planned.notices, report);
  return report;
}

Report search_report(const SearchResult& result, const Cluster& cluster) {
  Report report{"", {{"plans", Json::array()}, {"candidates", result.candidates}, {"compiled", result.compiled}}};
  if (result.plans.empty()) {
    report.json["ranks_needed"] = result.ranks_needed ? Json(*result.ranks_needed) : Json();
    return report;
  }
  for (const FoundPlan& plan : result.plans)
    report.json["plans"].push_back(figures_of(plan.planned, plan.forecast, cluster));
  const FoundPlan& best = result.plans.front();
  for (const auto& [heading, text] : headlines(best.planned, best.forecast, cluster))
    report.text += fmt::format("{:12}{}\n", heading, text);
  report.text += fmt::format("\nThe best of {}, of which {} were compiled and simulated:\n",
                             counted(result.candidates, "layout"), with_commas(result.compiled)) +
                 aligned(plans_table(result.plans));
  add_basis(cluster, best.planned.notices, report);
  return report;
}

}  // namespace weft
