#include "train/metrics.hpp"

#include <fcntl.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "checkpoint/run_folder.hpp"

namespace weft {
namespace {

template <class Visit>
void for_each_line(const Path& path, int64_t last_step, const Visit& visit) {
  if (!is_present(path)) return;
  // A stream would take an I/O error for the end, and the rest of the log would be lost.
  const File file = File::open(path, O_RDONLY);
  std::string text(file.size(), '\0');
  file.read_at(0, std::ssize(text), text.data());
  std::istringstream log(std::move(text));
  for (std::string line; std::getline(log, line);) {
    const auto entry = nlohmann::json::parse(line, nullptr, false);  // a killed job may have left half a line
    if (entry.is_object() && entry.contains("step") && entry["step"].is_number() && entry["step"] <= last_step)
      visit(line, entry);
  }
}

File open_after(const Path& path, int64_t last_step) {
  std::string kept;
  for_each_line(path, last_step,
                [&](const std::string& line, const nlohmann::json& /*entry*/) { kept += line + "\n"; });
  write_atomically(path, kept);
  return File::open(path, O_WRONLY | O_APPEND);
}

}  // namespace

int64_t tokens_in_log(const Path& run, int64_t last_step) {
  int64_t tokens = 0;
  for_each_line(run / kMetricsName, last_step, [&](const std::string& /*line*/, const nlohmann::json& entry) {
    if (entry.contains("tokens") && entry["tokens"].is_number_integer()) tokens += entry["tokens"].get<int64_t>();
  });
  return tokens;
}

MetricsFile::MetricsFile(const Path& run, int64_t last_step)
    : file_(open_after(run / kMetricsName, last_step)), events_(run / "tensorboard", last_step + 1) {}

void MetricsFile::append(const StepMetrics& metrics) const {
  Json line{{"step", metrics.step},
            {"loss", metrics.loss},
            {"grad_norm", metrics.grad_norm},
            {"lr", metrics.lr},
            {"step_seconds", metrics.step_seconds},
            {"tokens_per_second", static_cast<double>(metrics.tokens) / metrics.step_seconds},
            {"tokens", metrics.tokens_so_far},
            {"epoch", metrics.epoch},
            {"mfu", metrics.mfu},
            {"step_tokens", metrics.tokens},
            {"targets", metrics.targets},
            {"allocated_bytes", metrics.allocated_bytes},
            {"data_wait_seconds", metrics.data_wait_seconds}};
  if (metrics.skipped != nullptr) line["skipped"] = metrics.skipped;
  for (const auto& [name, score] : metrics.scores) line[name] = score;
  const Evaluation eval = metrics.eval.value_or(Evaluation());
  if (metrics.eval) line["eval_loss"] = eval.loss;
  for (const auto& [name, score] : eval.scores) line["eval_" + name] = score;
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [rank, host, slowdown] : metrics.stragglers) {
    line["stragglers"].push_back({{"rank", rank}, {"host", host}, {"slowdown", slowdown}});
    scalars.emplace_back(fmt::format("stragglers/{}/{}", host, rank), slowdown);
  }
  if (const std::optional<ExpertMetrics>& experts = metrics.experts) {
    line["balance_loss"] = experts->balance_loss;
    line["extra_rounds"] = experts->extra_rounds;
    line["idle_experts"] = experts->idle;
    for (const auto& [layer, busiest] : experts->layers) {
      line["busiest_expert"][layer] = busiest;
      scalars.emplace_back("busiest_expert/" + layer, busiest);
    }
  }
  for (const auto& [source, loss] : eval.losses) {
    line["eval_losses"][source] = loss;
    scalars.emplace_back("eval_losses/" + source, loss);
  }
  for (const auto& [source, scores] : eval.accuracies) {
    line["eval_accuracies"][source] = scores;
    for (const auto& [name, score] : scores) scalars.emplace_back(fmt::format("eval_{}/{}", name, source), score);
  }
  file_.write(dump_json(line) + "\n");
  for (const auto& [key, value] : line.items()) {
    if (key != "step" && value.is_number() && std::isfinite(value.get<double>())) scalars.emplace_back(key, value);
  }
  events_.add(metrics.step, scalars);
}

}  // namespace weft
