#include "data/survey.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "data/examples.hpp"
#include "data/inputs.hpp"
#include "data/token_file.hpp"

namespace weft {
namespace {

constexpr const char* kTrainKey = "data.train";

bool packs_several(const Record& record) {
  if (!record.has("input_ids")) return false;
  if (record.has("seq_lengths")) return record.object["seq_lengths"].size() > 1;
  if (!record.has("position_ids")) return false;
  const nlohmann::json& positions = record.object["position_ids"];
  return std::count(positions.begin(), positions.end(), 1) > 1;
}

LabelCensus scan_labels(const DataFiles& data, const Columns& columns, bool with_ids) {
  LabelCensus census;
  for (const DataFile& listed : data.checked()) {
    const Path& path = listed.path;
    if (!is_present(path) || TokenFile::open(path) || foreign_layout(path)) continue;
    const FileStart start = start_of_rows(path, kTrainKey, columns.text);
    bool has_ids = false;
    start.visit_first([&](const Record& first) { has_ids = first.has("input_ids"); });
    if (start.format == RowFormat::kText || (has_ids && !with_ids)) continue;
    const MappedText file(path, kTrainKey);
    // A large corpus is not parsed for a key that it nowhere spells.
    const bool may_have_labels = file.text().find('"' + columns.label) != std::string_view::npos;
    const RecordVisitor count = [&](const Record& record) {
      const std::optional<std::string> key = label_key(record, columns);
      if (key) census.add(record, *key);
      return key || (may_have_labels && start.format == RowFormat::kJsonLines);
    };
    if (start.format == RowFormat::kCsv) {
      for_each_csv_record(file.text(), file.name(), count);
    } else {
      for_each_json_record(file.text(), file.name(), 1, count);
    }
  }
  return census;
}

bool starts_packed(const DataFile& file) {
  if (!holds_json_lines(file.path, "", "")) return false;
  const FileStart start = start_of_rows(file.path, kTrainKey, "");
  if (start.text.find("\"input_ids\"") == std::string::npos) return false;
  bool is_packed = false;
  for_each_json_record(start.text, start.name, 1, [&](const Record& record) {
    is_packed = packs_several(record);
    return !is_packed;
  });
  return is_packed;
}

PairSurvey scan_first_row(const DataFiles& data, const Columns& columns) {
  std::optional<PairSurvey> survey;
  const RecordVisitor visit = [&](const Record& first) {
    if (is_multiple_choice(first)) return false;
    survey.emplace(PairSurvey{is_pair(first) ? first.place() : ""});
    for (const char* key : {"messages", "completion", "input_ids", columns.text.c_str()}) {
      if (first.has(key)) survey->other = key;
    }
    return false;
  };
  for (auto file = data.checked().begin(); file != data.files.end() && !survey; ++file) {
    if (TokenFile::open(file->path) || foreign_layout(file->path)) break;
    const FileStart start = start_of_rows(file->path, data.key, columns.text);
    if (start.format == RowFormat::kText) break;
    if (start.format == RowFormat::kCsv)
      for_each_csv_record(MappedText(file->path, data.key).text(), start.name, visit);
    start.visit_first(visit);
  }
  return survey.value_or(PairSurvey());
}

}  // namespace

LabelCensus count_labels(const DataFiles& data, const Columns& columns, bool with_ids, DataIndex& index) {
  return index.get(index_key("labels", data.identity(), columns, with_ids),
                   [&] { return scan_labels(data, columns, with_ids); });
}

bool come_packed(const DataFiles& data, DataIndex& index) {
  try {
    return index.get(index_key("packed", data.identity()),
                     [&] { return std::ranges::any_of(data.checked(), starts_packed); });
  } catch (const InputError&) {
    return false;  // the rows' reader meets it again, if the command needs them
  }
}

PairSurvey survey_pairs(const DataFiles& data, const Columns& columns, DataIndex& index) {
  try {
    return index.get(index_key("pairs", data.identity(), columns), [&] { return scan_first_row(data, columns); });
  } catch (const InputError&) {
    return {};  // as above
  }
}

}  // namespace weft
