#include "train/objective.hpp"

#include "base/text.hpp"
#include "data/examples.hpp"
#include "planner/planner.hpp"

namespace weft {

Columns columns_of(const Job& job) { return {job.data.text_column, job.data.pair_column, job.data.label_column}; }

void resolve_objective(Job& job) {
  const Config config = read_model_config(job);
  if (config.is_layer_file() || job.data.label_column.empty()) return;
  const Task task = describe_model(config).task;
  if (task.kind == TaskKind::kNextToken) return;
  std::vector<std::string> found = labels_in(job.data.train, columns_of(job));
  const std::vector<std::string> known = config.label_names();
  const auto is_known = [&](const std::string& label) { return std::ranges::count(known, label) > 0; };
  const bool are_numbers = !found.empty() && found.back() == std::to_string(found.size() - 1);
  // A classifier keeps the labels that it has. A row with another is then refused, with its line.
  const bool keeps_own = are_numbers || std::ranges::all_of(found, is_known) || (!known.empty() && !job.model.labels);
  if (found.empty() || (task.kind == TaskKind::kClassification && keeps_own)) return;
  if (found.size() < 2 && !job.model.labels)
    job.reject("data.train",
               fmt::format("has only the label {}; a classifier needs rows of at least two", excerpt(found.front())));
  const int64_t labels = job.model.labels.value_or(std::ssize(found));
  if (std::ssize(found) > labels)
    job.reject("model.labels",
               fmt::format("is fewer than the {} of data.train; remove it", counted(std::ssize(found), "label")));
  while (std::ssize(found) < labels) found.push_back(fmt::format("LABEL_{}", found.size()));
  job.model.label_names = std::move(found);
}

void check_rows_suit_model(const Job& /*job*/, const ModelSpec& /*model*/, const Dataset* /*train*/,
                           const Dataset* /*eval*/) {}

}  // namespace weft
