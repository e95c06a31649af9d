#include "setup/objective.hpp"

#include <set>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "data/image_rows.hpp"
#include "data/survey.hpp"
#include "model/mixing.hpp"
#include "plan/objectives.hpp"
#include "plan/planner.hpp"

namespace weft {
namespace {

/// Those of the classifier that the job resumes; or that it branches from, if they cover its labels.
std::vector<std::string> inherited_classes(const Job& job, const Origin& origin, const LabelCensus& census) {
  const std::optional<RunRecord>& record = origin.record;
  std::vector<std::string> names = record ? Config(record->config, "").label_names() : std::vector<std::string>();
  const bool suit =
      job.model.labels.value_or(std::ssize(names)) == std::ssize(names) && (origin.is_own || census.has_only(names));
  return suit ? names : std::vector<std::string>();
}

/// Whether a model that is a classifier already goes on with the classes that it has. A row with another label is then
/// refused, with its line.
bool keeps_classes(const Job& job, const std::vector<std::string>& known, int64_t classes,
                   const std::vector<std::string>& found) {
  const auto is_number = [](const std::string& label) { return label_number(label).has_value(); };
  if (!job.model.labels) return !known.empty() || std::ranges::all_of(found, is_number);
  return std::ranges::all_of(found, [&](const std::string& label) {
    const int64_t number = label_number(label).value_or(-1);
    return std::ranges::count(known, label) > 0 || (number >= 0 && number < classes && numbers_are_places(known));
  });
}

void settle_classes(Job& job, const Origin& origin, const Config& config, const Task& task, const LabelCensus& census) {
  const bool is_classifier = task.facts().labels_rows && !task.facts().regresses;
  if (!census.has_labels()) return;
  const std::vector<std::string> known = config.label_names();
  if (std::vector<std::string> inherited = inherited_classes(job, origin, census); !inherited.empty()) {
    if (inherited != known) job.model.label_names = std::move(inherited);
    return;
  }
  if (is_classifier && census.has_only(known)) return;
  std::vector<std::string> found = census.classes(job.model.labels, task.labels);
  // A published image model's classes are those of its pretraining, so other names mean another task.
  const auto is_new_name = [&](const std::string& label) {
    return !label_number(label) && std::ranges::count(known, label) == 0;
  };
  const bool has_own_classes = task.reads_images() && std::ranges::any_of(found, is_new_name);
  if (is_classifier && !has_own_classes && keeps_classes(job, known, task.labels, found)) return;
  if (found.size() < 2 && !job.model.labels) {
    job.reject("data.train",
               fmt::format("has {}; a classifier needs rows of at least two, and train.objective = masked "
                           "ignores labels",
                           found.empty() ? "only empty labels" : "only the label " + excerpt(found[0])));
  }
  const int64_t labels = job.model.labels.value_or(std::ssize(found));
  if (std::ssize(found) > labels)
    job.reject("model.labels",
               fmt::format("is fewer than the {} of data.train; remove it", counted(std::ssize(found), "label")));
  while (std::ssize(found) < labels) found.push_back(fmt::format("LABEL_{}", found.size()));
  job.model.label_names = std::move(found);
}

/// Fields that corpora keep beside their text, and that nobody predicts. The first two are pandas' index.
bool is_bookkeeping(const std::string& key) {
  static const std::set<std::string> kKeys{"",      "unnamed: 0", "id",        "idx",  "index",    "url",
                                           "title", "date",       "timestamp", "meta", "metadata", "source"};
  return kKeys.contains(lower_case(key));
}

/// A model that predicts tokens would train on rows that were meant for a classifier, and nothing would show it.
void check_rows_are_unlabelled(const Job& job, const Objective::Facts& task, const Dataset& train) {
  const std::string& column = job.data.label_column;
  if (job.train.objective != nullptr || column.empty()) return;
  const std::string_view objective = task.name;
  const bool is_named = column != Columns().label || (job.sets("data.label_column") && !job.is_saved);
  for (const auto& [place, keys] : train.first_fields()) {
    for (const std::string& key : keys) {
      const bool is_other = lower_case(key) != lower_case(job.data.text_column) && !is_bookkeeping(key);
      const bool may_be_label = key == column || (task.hides_tokens && is_other && !is_named);
      if (!may_be_label) continue;
      refuse(
          "{}: the row has {} beside its text, which the objective {} would ignore; {}, or set train.objective = {}",
          place, excerpt(key), objective,
          key == column ? "learn it with train.objective = classify" : "name the labels' column in data.label_column",
          objective);
    }
  }
  if (!is_named) return;
  const std::string nearest =
      train.first_fields().empty() ? "" : "; the nearest is " + nearest_name(column, train.first_fields()[0].keys);
  job.reject(
      "data.label_column",
      fmt::format("is in no row of text of data.train{}; correct it, or set train.objective = {}", nearest, objective));
}

void check_packing(const Job& job, const Origin& origin, const Dataset& train) {
  if (!job.data.pack || train.undivided_file().empty()) return;
  // An earlier release took the setting, and such a run goes on as it began.
  if (origin.is_own && origin.job->data.pack) return;
  job.reject("data.pack", fmt::format("needs the ends of documents, which weft does not know in {}; remove the key, or "
                                      "write the file with weft-data tokenize",
                                      train.undivided_file()));
}

/// Only a program's own layer types can mix tokens outside attention.
void check_layers_keep_rows_apart(const Job& job, const ModelSpec& model, const Dataset* train) {
  const Graph graph = build_graph(model, {Purpose::kEvaluation, 2, job.data.seq_len.value_or(model.context)});
  if (const auto layer = layer_mixing_along(graph, BatchDimension::kRows))
    job.reject("model.path", fmt::format("has a layer, {}, that mixes the rows of a batch, so that each layout would "
                                         "learn something else; leave its first dimension alone",
                                         *layer));
  if (!job.compares_pairs() && (train == nullptr || !train->is_packed())) return;
  if (const auto layer = layer_mixing_along(graph, BatchDimension::kSequence))
    job.reject(job.compares_pairs() ? "train.objective" : "data.pack",
               fmt::format("would let rows see each other in the layer {}, which mixes tokens along the sequence; {}",
                           *layer, job.compares_pairs() ? "use another model" : "set it to false"));
}

}  // namespace

Columns columns_of(const Job& job) {
  const bool ignores_labels = job.train.objective != nullptr && !job.train.objective->facts.labels_rows;
  return {job.data.text_column, job.data.pair_column, ignores_labels ? "" : job.data.label_column,
          job.data.image_column};
}

void settle_pairs(Job& job, const DataFiles& rows, DataIndex& index) {
  if (job.train.objective != nullptr) return;
  const PairSurvey survey = survey_pairs(rows, columns_of(job), index);
  if (survey.place.empty()) return;
  // A layer file may have types that only its own program knows. One that writes no text is refused later.
  if (const Config config = read_model_config(job);
      !config.is_layer_file() && !describe_model(config).task.facts().writes_text)
    return;
  if (!survey.other.empty())
    refuse(
        "{}: has {} beside a chosen and a rejected answer; set train.objective = dpo to learn from the answers, or "
        "causal to learn from that",
        survey.place, survey.other);
  job.train.objective = &objective_named("dpo");
}

void resolve_objective(Job& job, const DataFiles& train, const Origin& origin, DataIndex& index) {
  if (!job.sets("data.pack") && come_packed(train, index)) job.data.pack = true;
  const Config config = read_model_config(job);
  if (config.is_layer_file() || columns_of(job).label.empty()) return;
  const Task task = describe_model(config).task;
  const bool wants_labels = job.train.objective != nullptr && job.train.objective->facts.labels_rows;
  if ((task.facts().writes_text && !wants_labels) || task.facts().has_source) return;
  if (job.data.label_column == job.data.text_column)
    job.reject("data.label_column", "is the text's column too; name that of the labels");
  if (task.facts().regresses && (!wants_labels || job.train.objective->facts.regresses)) return;
  const bool must_classify = task.facts().labels_rows || job.train.objective != nullptr;
  settle_classes(job, origin, config, task,
                 task.reads_images() ? count_image_labels(train, columns_of(job), index)
                                     : count_labels(train, columns_of(job), must_classify, index));
}

void check_rows_suit_model(const Job& job, const ModelSpec& model, const Origin& origin, const Dataset* train) {
  check_objective(job, model);
  if (Config::read(job.model.path).is_layer_file()) check_layers_keep_rows_apart(job, model, train);
  if (train == nullptr) return;
  if (!job.compares_pairs() && job.dpo.beta != Job().dpo.beta)
    job.reject("dpo.beta", "is for train.objective = dpo; set that, or remove it");
  if (!model.task.facts().labels_rows && !origin.is_own) check_rows_are_unlabelled(job, model.task.facts(), *train);
  check_packing(job, origin, *train);
}

}  // namespace weft
