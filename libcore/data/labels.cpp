#include "data/labels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr size_t kMostLabels = 1 << 20;
constexpr size_t kLongestLabel = 1 << 10;

/// One text for the ways of writing one value: 1, 1.0 and a CSV's "1"; or an accent within its letter and after it.
std::string label_text(const nlohmann::json& given) {
  if (given.is_null()) return "";
  if (given.is_boolean()) return given.get<bool>() ? "1" : "0";
  const std::string text = given.is_string() ? composed(trimmed(given.get_ref<const std::string&>())) : given.dump();
  const std::optional<int64_t> number = label_number(text);
  return number ? std::to_string(*number) : text;
}

bool is_plainly_absent(const std::string& label) { return label.empty() || label == std::to_string(kNoTarget); }

/// What tools write for a missing value. Each is some data set's real class too.
bool may_mark_absence(const std::string& label) {
  static const std::set<std::string> kMarks{"-1", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?"};
  return kMarks.contains(lower_case(label));
}

bool is_score(std::string label) {
  std::ranges::replace(label, ',', '.');
  if (label.ends_with('%')) label.pop_back();
  return label.find_first_not_of("+-0123456789.eE") == std::string::npos && parse_number(label) &&
         label.find_first_of(".eE") != std::string::npos;
}

/// What is left when the slips of a typist are taken out. Signs stay, as in C++ or A-.
std::string likeness_of(const std::string& label) {
  constexpr std::string_view kStray = " .,;:!?'\"`*()[]";
  std::string folded = case_folded(label);
  const size_t first = folded.find_first_not_of(kStray);
  if (first == std::string::npos) return folded;
  folded = folded.substr(first, folded.find_last_not_of(kStray) + 1 - first);
  std::string key;
  for (size_t at = 0; at < folded.size(); ++at) {
    const bool is_inner = at > 0 && at + 1 < folded.size();
    const bool is_gap = is_inner && std::string_view(" _-").find(folded[at]) != std::string_view::npos;
    if (!is_gap || !key.ends_with(' ')) key += is_gap ? ' ' : folded[at];
  }
  return key;
}

bool are_all_numbers(const std::vector<std::string>& labels) {
  return std::ranges::all_of(labels, [](const std::string& label) { return label_number(label).has_value(); });
}

/// As a regression's target has it.
int32_t score_in(const std::string& text, const Record& record, const std::string& key) {
  constexpr double kLargestScore = 1e18;  // whose square fp32 still holds
  const std::optional<double> score = parse_number(text);
  if (score && std::abs(*score) <= kLargestScore) return std::bit_cast<int32_t>(static_cast<float>(*score));
  if (text.empty() || may_mark_absence(text)) return kNoTarget;
  refuse(
      "{}: {} = {} is not a score; give a number of at most 1e18, with a point before its decimals, or leave it empty",
      record.place(), excerpt(key), excerpt(record.object[key].dump()));
}

}  // namespace

std::optional<int64_t> label_number(const std::string& label) {
  constexpr size_t kMostDigits = 18;
  return std::min(label.find('.'), label.size()) <= kMostDigits &&
                 label.find_first_not_of("+-0123456789.") == std::string::npos
             ? parse_count(label)
             : std::nullopt;
}

std::optional<std::string> label_key(const Record& record, const Columns& columns) {
  if (!columns.label.empty() && record.object.contains(columns.label)) return columns.label;
  // Transformers' collators rename label to labels, which as a list are those of tokens.
  const bool is_renamed = columns.label == Columns().label && record.has("labels") &&
                          !(record.object["labels"].is_array() && record.has("input_ids"));
  return is_renamed ? std::optional<std::string>("labels") : std::nullopt;
}

bool numbers_are_places(const std::vector<std::string>& names) {
  for (size_t place = 0; place < names.size(); ++place) {
    if (label_number(names[place]) && names[place] != std::to_string(place)) return false;
  }
  return true;
}

int32_t label_of(const Record& record, const RowLimits& limits) {
  const std::optional<std::string> key = label_key(record, limits.columns);
  if (!key && limits.may_lack_labels) return kNoTarget;
  if (!key)
    refuse("{}: the row has no {}, which a classifier needs, but only {}; name its column in data.label_column",
           record.place(), limits.columns.label.empty() ? "label" : excerpt(limits.columns.label), record.keys());
  const std::string text = label_text(record.object[*key]);
  if (limits.task.facts().regresses) return score_in(text, record, *key);
  const std::vector<std::string>& names = limits.label_names;
  const int64_t classes = limits.task.labels;
  auto named = std::ranges::find(names, text);
  if (named == names.end()) named = std::ranges::find(names, text, composed);
  if (named != names.end() && named - names.begin() < classes) return static_cast<int32_t>(named - names.begin());
  if (is_plainly_absent(text) || may_mark_absence(text)) return kNoTarget;
  const int64_t number = label_number(text).value_or(-1);
  const bool takes_numbers = numbers_are_places(names);
  if (takes_numbers && number >= 0 && number < classes) return static_cast<int32_t>(number);
  std::vector<std::string> choices;
  if (!names.empty()) choices.push_back(excerpt(join(names, ", ")));
  if (takes_numbers) choices.push_back(fmt::format("a number from 0 to {}", classes - 1));
  refuse("{}: {} = {} is not one of the model's labels{}; give {}, or set model.labels", record.place(), excerpt(*key),
         excerpt(record.object[*key].dump()),
         is_score(text) ? ", but a score, which needs train.objective = regress" : "", join(choices, ", or "));
}

void LabelCensus::add(const Record& record, const std::string& key) {
  const nlohmann::json& given = record.object[key];
  const std::string label = given.is_structured() ? "" : label_text(given);
  if (given.is_structured() || label.size() > kLongestLabel)
    refuse("{}: {} = {} is not a label; give each row one word or number", record.place(), excerpt(key),
           excerpt(given.dump()));
  ++rows_;
  if (labels_.contains(label)) return;
  if (labels_.size() == kMostLabels)
    refuse("{}: {} has over {} values; name the column of the classes in data.label_column", record.place(),
           excerpt(key), with_commas(kMostLabels));
  labels_[label] = record.place();
}

bool LabelCensus::has_only(const std::vector<std::string>& names) const {
  std::set<std::string> known;
  for (const std::string& name : names) known.insert(composed(name));
  return std::ranges::all_of(
      labels_, [&](const auto& label) { return is_plainly_absent(label.first) || known.contains(label.first); });
}

std::vector<std::string> LabelCensus::without_marks(const std::vector<std::string>& all, int64_t of_model) const {
  const auto has_any = [&](const auto& holds) { return std::ranges::any_of(all, holds); };
  const bool has_negatives = has_any([](const std::string& label) { return label_number(label).value_or(0) < -1; });
  // "none" is an ordinary word among others that start as it does.
  const auto has_words_like = [&](const std::string& word) {
    return has_any([&](const std::string& label) {
      return label != word && std::isalpha(static_cast<unsigned char>(label[0])) != 0 &&
             (label[0] >= 'a') == (word[0] >= 'a');
    });
  };
  std::vector<std::string> marks;
  std::vector<std::string> rest;
  for (const std::string& label : all) {
    const bool is_class = !may_mark_absence(label) || (label == "-1" && has_negatives) ||
                          (lower_case(label) == "none" && has_words_like(label));
    (is_class ? rest : marks).push_back(label);
  }
  if (rest.empty() || std::ssize(rest) == of_model) return rest;
  // -1 beside 1 may be a sign, but beside 0, 1 and 2, or beside words, it is the datasets library's mark.
  const bool is_usual =
      std::ssize(all) != of_model && (!are_all_numbers(rest) || (labels_.contains("0") && labels_.contains("2")));
  for (const std::string& mark : marks) {
    if (mark == "-1" && is_usual) continue;
    refuse(
        "{}: the label {} may be a class, or mean that the row has none; set model.labels = {} to make it a class, or "
        "{}empty those cells",
        labels_.at(mark), excerpt(mark), all.size(),
        rest.size() > 1 ? fmt::format("model.labels = {} to leave it out, or ", rest.size()) : "");
  }
  return rest;
}

void LabelCensus::check_are_classes(const std::vector<std::string>& names, const std::string& remedy) const {
  constexpr int64_t kFewClasses = 32;
  std::map<std::string, std::string> by_likeness;
  for (const std::string& name : names) {
    const std::string& place = labels_.at(name);
    if (is_score(name))
      refuse("{}: the label {} is a score; set train.objective = regress, or give classes, {}", place, excerpt(name),
             remedy);
    if (const auto [other, is_new] = by_likeness.emplace(likeness_of(name), name); !is_new)
      refuse(R"({}: the label "{}" is nearly "{}" of {}; spell them alike, {})", place, excerpt(name),
             excerpt(other->second), labels_.at(other->second), remedy);
    const std::vector<std::string> parts = split(name, ",;|");
    const auto is_label = [&](const std::string& part) { return !part.empty() && labels_.contains(label_text(part)); };
    if (parts.size() > 1 && std::ranges::all_of(parts, is_label))
      refuse(R"({}: "{}" is several labels; give each row one, {})", place, excerpt(name), remedy);
  }
  if (std::ssize(names) <= kFewClasses || 2 * std::ssize(names) <= rows_) return;
  refuse("{}: {} have {} different labels, so those seem to be {}; name the classes' column in data.label_column, {}",
         labels_.at(names.front()), counted(rows_, "row"), with_commas(std::ssize(names)),
         are_all_numbers(names) ? "ids, or scores for train.objective = regress" : "ids or free text", remedy);
}

std::vector<std::string> LabelCensus::classes(std::optional<int64_t> stated, int64_t of_model) const {
  std::vector<std::string> names;
  for (const auto& [label, place] : labels_) {
    if (!is_plainly_absent(label)) names.push_back(label);
  }
  if (stated != std::ssize(names)) {
    const std::string remedy = fmt::format("or set model.labels = {} if each is a class", names.size());
    // A missing value is the lesser doubt where the others are scores.
    for (const std::string& name : names) {
      if (is_score(name)) check_are_classes({name}, remedy);
    }
    names = without_marks(names, of_model);
    const bool are_places = std::ranges::all_of(names, [&](const std::string& name) {
      return label_number(name).value_or(-1) >= 0 && label_number(name) < of_model;
    });
    if (!are_places && stated != std::ssize(names)) check_are_classes(names, remedy);
  }
  if (are_all_numbers(names)) std::ranges::sort(names, {}, label_number);
  return names;
}

}  // namespace weft
