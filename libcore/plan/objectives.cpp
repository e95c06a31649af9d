#include "plan/objectives.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace weft {

void check_objective(const Job& job, const ModelSpec& model) {
  const Objective* wanted = job.train.objective;
  if (wanted == nullptr || wanted == model.task.objective) return;
  const std::string_view own = model.task.facts().name;
  if (wanted->facts.labels_rows && !model.head_prefixes.empty())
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
