#include "tokenizer/model_tokenizer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "hf/config.hpp"
#include "tokenizer/configuration.hpp"

namespace weft {
namespace {

/// A JSON file's value; null if either is absent.
nlohmann::json value_in(const CompanionFiles& files, const char* name, const char* key, const std::string& place) {
  if (!files.contains(name)) return {};
  const auto object = parse_json<nlohmann::json>(files.at(name), (Path(place) / name).string());
  return object.is_object() ? object.value(key, nlohmann::json()) : nlohmann::json();
}

/// Transformers keeps all but the default one in a folder. A checkpoint has no folders, so they become the config's
/// list.
void take_named_templates(const Path& folder, CompanionFiles& files) {
  std::error_code absent;
  std::map<std::string, std::string> named;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja")
      named[entry.path().stem().string()] = read_text_file(entry.path(), "a chat template", kMostTokenizerBytes);
  }
  if (named.empty()) return;
  if (const auto usual = files.extract("chat_template.jinja")) named["default"] = usual.mapped();
  Json config = parse_json(files.emplace("tokenizer_config.json", "{}").first->second,
                           (folder / "tokenizer_config.json").string());
  if (!config.is_object())
    refuse("{}: is not a JSON object; copy the file again", (folder / "tokenizer_config.json").string());
  config["chat_template"] = Json::array();
  for (const auto& [name, source] : named) config["chat_template"].push_back({{"name", name}, {"template", source}});
  files["tokenizer_config.json"] = dump_json(config) + "\n";
}

}  // namespace

bool is_companion_name(std::string_view name) { return std::ranges::count(kCompanionNames, name) > 0; }

CompanionFiles read_companion_files(const Path& folder_or_tokenizer) {
  const bool is_file = !is_folder(folder_or_tokenizer);
  CompanionFiles files;
  for (const std::string name : kCompanionNames) {
    const Path path = is_file
                          ? (name == kTokenizerName ? folder_or_tokenizer : folder_or_tokenizer.parent_path() / name)
                          : folder_or_tokenizer / name;
    if (!is_present(path)) continue;
    if (name.ends_with(".json") || name.ends_with(".jinja")) {
      files[name] = read_text_file(path, "a file of the tokenizer", kMostTokenizerBytes);
      continue;
    }
    const File file = File::open_input(path, "a file of the tokenizer");
    if (file.size() > kMostTokenizerBytes)
      refuse("{}: is over {}; remove it", path.string(), format_bytes(kMostTokenizerBytes));
    files[name].resize(file.size());
    file.read_at(0, file.size(), files[name].data());
  }
  take_named_templates(is_file ? folder_or_tokenizer.parent_path() : folder_or_tokenizer, files);
  return files;
}

std::map<std::string, ChatTemplateText> chat_templates_in(const CompanionFiles& files, const std::string& place) {
  const auto path_of = [&](const char* name) {
    return ((place.ends_with(".json") ? Path(place).parent_path() : Path(place)) / name).string();
  };
  if (files.contains("chat_template.jinja"))
    return {{"default", {files.at("chat_template.jinja"), path_of("chat_template.jinja")}}};
  std::map<std::string, ChatTemplateText> named;
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    const nlohmann::json given = value_in(files, file, "chat_template", place);
    const auto add = [&](const nlohmann::json& name, const nlohmann::json& source) {
      if (name.is_string() && source.is_string() && !source.get_ref<const std::string&>().empty())
        named[name] = {source, fmt::format("{}, {} chat_template", path_of(file), excerpt(name.get<std::string>()))};
    };
    add("default", given);
    for (const auto& item : given.items()) {
      if (!given.is_structured()) break;
      const nlohmann::json& own = item.value();
      own.is_object() ? add(own.value("name", nlohmann::json()), own.value("template", nlohmann::json()))
                      : add(item.key(), own);
    }
    if (!named.empty()) break;
  }
  return named;
}

Ids stop_tokens_in(const std::string& json) {
  const auto object = nlohmann::json::parse(json, nullptr, false);
  Ids ids;
  for (const nlohmann::json& id :
       object.is_object() ? object.value("eos_token_id", nlohmann::json()) : nlohmann::json()) {
    if (id.is_number_unsigned() && id <= INT32_MAX) ids.push_back(id);
  }
  return ids;
}

std::string tokenizer_file_at(const std::string& place) {
  return place.ends_with(".json") ? place : (Path(place) / kTokenizerName).string();
}

ModelTokenizer::ModelTokenizer(const CompanionFiles& files, const std::string& place)
    : ModelTokenizer(configure_tokenizer(files, place), files, place) {}

ModelTokenizer::ModelTokenizer(ConfiguredTokenizer configured, const CompanionFiles& files, const std::string& place)
    : Tokenizer(configured.json, tokenizer_file_at(place)),
      json_(std::move(configured.json)),
      config_(std::move(configured.config)),
      place_(place),
      special_tokens_(std::move(configured.special_tokens)),
      chat_templates_(chat_templates_in(files, place)),
      truncates_left_(configured.truncates_left) {
  if (files.contains("generation_config.json")) stops_ = stop_tokens_in(files.at("generation_config.json"));
  if (!configured.eos_token.empty()) end_of_answer_ = id_of(configured.eos_token);
  for (const char* token : {"<|endoftext|>", "<|end_of_text|>"})
    end_of_text_ = end_of_text_ ? end_of_text_ : id_of(token);
  if (!end_of_text_) end_of_text_ = end_of_answer_;
  for (const char* token : {"</s>", "<eos>", "[SEP]"}) end_of_text_ = end_of_text_ ? end_of_text_ : id_of(token);
  if (!end_of_text_ && !stops_.empty() && stops_.front() < size()) end_of_text_ = stops_.front();
  if (!end_of_answer_) end_of_answer_ = end_of_text_;
  if (end_of_answer_) stops_.push_back(*end_of_answer_);
}

void ModelTokenizer::describe_in(CompanionFiles& files) const {
  if (!config_.empty()) files["tokenizer_config.json"] = config_;
}

int32_t ModelTokenizer::end_of_text() const {
  if (!end_of_text_) refuse("{}: names no end-of-text token; set eos_token in a tokenizer_config.json there", place_);
  return *end_of_text_;
}

int32_t ModelTokenizer::end_of_answer() const { return end_of_answer_ ? *end_of_answer_ : end_of_text(); }

}  // namespace weft
