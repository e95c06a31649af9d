#include "planner/objectives.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace weft {

const char* objective_name(TaskKind task) {
  return std::array{"causal", "masked", "classify"}.at(static_cast<size_t>(task));
}

void check_objective(const Job& job, const ModelSpec& model) {
  const std::string& wanted = job.train.objective;
  const char* own = objective_name(model.task.kind);
  if (wanted == "auto" || wanted == own) return;
  if (wanted == "classify" && model.family == "bert")
    job.reject("train.objective",
               fmt::format("needs classes, but no row of data.train has {}; name the labels' column in "
                           "data.label_column, or their number in model.labels",
                           job.data.label_column.empty() ? "a label" : "the column " + job.data.label_column));
  job.reject("train.objective", fmt::format("does not suit this {}, whose objective is {}; use that, or another model",
                                            model.family, own));
}

Config as_masked_model(const Config& config, const Path& model) {
  if (!config.lists("architectures", kClassifierName)) return config;
  Json changed = Json::parse(config.text());
  changed["architectures"] = {"BertForMaskedLM"};
  for (const char* key : {"num_labels", "id2label", "label2id", "problem_type"}) changed.erase(key);
  return {changed.dump(2) + "\n", (model / "config.json").string()};
}

}  // namespace weft
