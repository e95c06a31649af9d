#include "checkpoint/run_record.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace weft {
namespace {

constexpr std::array kUsualSlots{"exp_avg", "exp_avg_sq"};

/// Calls visit(key, field) for each of the fields that are plain numbers, and that a file may lack.
template <class Record, class Visit>
void for_each_number(Record& record, const Visit& visit) {
  visit("first_step", record.first_step);
  visit("first_row", record.first_row);
  visit("weights_checksum", record.weights_checksum);
  visit("adapter_checksum", record.adapter_checksum);
  visit("rows_checksum", record.rows_checksum);
  visit("origin_step", record.origin_step);
  visit("origin_checksum", record.origin_checksum);
  visit("context", record.context);
  visit("best_step", record.best.step);
  visit("best_loss", record.best.loss);
  visit("best_is_extra", record.best.is_extra);
  visit("held_out_checksum", record.best.held_out);
  visit("pooled", record.data_place.is_pooled);
  visit("mixture_taken", record.data_place.taken);
}

template <class Source, class Visit>
void for_each_field(Source& source, const Visit& visit) {
  visit("checksum", source.checksum);
  visit("rows", source.rows);
  visit("weight", source.weight);
  visit("stream", source.stream);
  visit("taken", source.taken);
  visit("pool_rows", source.pool_rows);
  visit("pool_first", source.pool_first);
  visit("pool_next", source.pool_next);
  visit("pool_end", source.pool_end);
}

auto reading(const Json& json) {
  return [&json](const char* key, auto& field) { field = json.value(key, field); };
}

auto writing(Json& json) {
  return [&json](const char* key, const auto& field) { json[key] = field; };
}

}  // namespace

bool has_usual_slots(const Storage& tensor) { return std::ranges::equal(tensor.slots, kUsualSlots); }

std::string to_json(const RunRecord& record) {
  Json names = Json::array();
  for (const Storage& tensor : record.tensors) names.push_back(tensor.name);
  Json files = Json::array();
  for (const auto& [name, content] : record.files) files.push_back(name);
  Json json({{"step", record.step},
             {"rows_taken", record.rows_taken},
             {"data_rows", record.data_rows},
             {"tokens", record.tokens_are_bytes ? "bytes" : "ids"},
             {"config", record.config},
             {"job", record.job},
             {"tensors", names},
             {"steps_skipped", record.steps_skipped},
             {"nonfinite_streak", record.nonfinite_streak},
             {"data_checksum", record.data_checksum},
             {"files", files},
             {"pretrained", record.is_pretrained},
             {"stop_tokens", record.stop_tokens}});
  for (const Storage& tensor : record.tensors) {
    if (!has_usual_slots(tensor)) json["slots"][tensor.name] = tensor.slots;
  }
  for (const auto& [name, checksum, is_in_by_out] : record.base)
    json["base"].push_back({{"name", name}, {"checksum", checksum}, {"in_by_out", is_in_by_out}});
  if (record.tokens_taken) json["tokens_taken"] = *record.tokens_taken;
  for_each_number(record, writing(json));
  for (const SourcePlace& source : record.data_place.sources)
    for_each_field(source, writing(json["sources"].emplace_back()));
  return dump_json(json);
}

RunRecord parse_run_record(const std::string& text) {
  const Json json = parse_json(text, "/run");
  RunRecord record{json.at("step"),
                   json.at("rows_taken"),
                   json.at("data_rows"),
                   json.at("tokens") == "bytes",
                   json.at("config"),
                   json.at("job"),
                   {},
                   json.at("steps_skipped"),
                   json.at("nonfinite_streak"),
                   json.at("data_checksum")};
  record.is_pretrained = json.at("pretrained");
  if (json.contains("tokens_taken")) record.tokens_taken = json["tokens_taken"].get<int64_t>();
  record.stop_tokens = json.value("stop_tokens", Ids());
  for_each_number(record, reading(json));
  for (const Json& source : json.value("sources", Json::array()))
    for_each_field(record.data_place.sources.emplace_back(), reading(source));
  for (const std::string& name : json.at("files").get<std::vector<std::string>>()) {
    if (is_companion_name(name)) record.files[name] = "";
  }
  for (const Json& tensor : json.value("base", Json::array()))
    record.base.push_back({tensor.at("name"), tensor.at("checksum"), tensor.at("in_by_out")});
  const auto slots = json.value("slots", std::map<std::string, std::vector<std::string>>());
  for (const std::string& name : json.at("tensors").get<std::vector<std::string>>()) {
    record.tensors.push_back({name, {}});
    record.tensors.back().slots =
        slots.contains(name) ? slots.at(name) : std::vector<std::string>(kUsualSlots.begin(), kUsualSlots.end());
  }
  return record;
}

}  // namespace weft
