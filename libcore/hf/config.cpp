#include "hf/config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "hf/tied_head.hpp"

namespace weft {

namespace {
constexpr const char* kLayerFileType = "weft_layer_file";
}  // namespace

Config::Config(std::string text, std::string file) {
  auto root = std::make_shared<const nlohmann::json>(parse_json<nlohmann::json>(text, file));
  if (!root->is_object()) refuse("{}: holds a JSON {}; a model's config is an object", file, root->type_name());
  object_ = root.get();
  source_ = std::make_shared<const Source>(Source{std::move(text), std::move(file), std::move(root)});
}

Path model_folder(const Path& model) {
  return is_folder(model) ? model : Path(model.has_parent_path() ? model.parent_path() : ".");
}

Config Config::read(const Path& model) {
  if (is_folder(model) && (is_present(model / "config.json") || !is_present(model / kLayerFileName))) {
    const Path file = model / "config.json";
    const Config given(read_text_file(file, "the model's config", kMostConfigBytes), file.string());
    return {with_head_as_stored(given, model), file.string()};
  }
  const Path file = is_folder(model) ? model / kLayerFileName : model;
  const Json wrapped{{"model_type", kLayerFileType},
                     {"file", file.string()},
                     {"text", read_text_file(file, "the layer file", kMostLayerFileBytes)}};
  return {dump_json(wrapped), file.string()};
}

bool Config::is_layer_file() const { return has("model_type") && object_->at("model_type") == kLayerFileType; }

Setting Config::at(const std::string& key) const {
  return {has(key) ? scalar_of(object_->at(key)) : SettingValue(), std::bind_front(&Config::reject, this, key)};
}

std::string Config::words(const std::string& key) const { return at(key).text(); }

void Config::allow_only_keys(const std::string& key, const std::vector<std::string>& known) const {
  for (const auto& item : object_->at(key).items()) {
    if (std::ranges::count(known, item.key()) == 0)
      reject(item.key(), "is not a key here; the nearest is " + nearest_name(item.key(), known));
  }
}

bool Config::has(const std::string& key) const { return object_->contains(key) && !object_->at(key).is_null(); }

bool Config::is_null(const std::string& key) const { return object_->contains(key) && !has(key); }

bool Config::lists(const std::string& key, const std::string& item) const {
  return has(key) && std::find(object_->at(key).begin(), object_->at(key).end(), item) != object_->at(key).end();
}

std::vector<int64_t> Config::integers(const std::string& key) const {
  if (!has(key)) return {};
  const nlohmann::json& items = object_->at(key);
  if (!items.is_array() || !std::ranges::all_of(items, &nlohmann::json::is_number_integer))
    reject(key, "must be a list of whole numbers");
  return items.get<std::vector<int64_t>>();
}

bool Config::is_list(const std::string& key) const { return has(key) && object_->at(key).is_array(); }

bool Config::is_object(const std::string& key) const { return has(key) && object_->at(key).is_object(); }

int64_t Config::keys() const { return static_cast<int64_t>(object_->size()); }

bool Config::is_classifier() const {
  return has("architectures") && std::ranges::any_of(object_->at("architectures"), [](const nlohmann::json& name) {
           const std::string text = name.is_string() ? name.get<std::string>() : "";
           return text.ends_with(kClassifierSuffix) || text.ends_with(kImageClassifierSuffix);
         });
}

std::vector<std::string> Config::label_names() const {
  const std::optional<Config> table = is_classifier() ? object("id2label") : std::nullopt;
  std::vector<std::string> names;
  bool has_own = false;
  for (int64_t id = 0; table && id < table->keys(); ++id) {
    const nlohmann::json name = table->object_->value(std::to_string(id), nlohmann::json(id));
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
    has_own = has_own || names.back() != fmt::format("LABEL_{}", id);
  }
  return has_own ? names : std::vector<std::string>();
}

Config Config::as_classifier(const std::string& architecture, int64_t labels,
                             const std::vector<std::string>& names) const {
  nlohmann::json changed = *object_;
  changed["architectures"] = {architecture};
  if (labels == 1) changed["problem_type"] = "regression";
  if (labels > 1 && lists("problem_type", "regression")) changed.erase("problem_type");
  changed["num_labels"] = labels;
  if (!names.empty() || (has("id2label") && std::cmp_not_equal(changed["id2label"].size(), labels))) {
    changed.erase("id2label");
    changed.erase("label2id");
  }
  for (size_t id = 0; id < names.size(); ++id) {
    changed["id2label"][std::to_string(id)] = names[id];
    changed["label2id"][names[id]] = id;
  }
  return {changed.dump(2) + "\n", source_->file};
}

void Config::reject(const std::string& key, const std::string& complaint) const {
  const size_t at = text().find('"' + key + '"', start_);
  const std::string line = at == std::string::npos ? "" : fmt::format(":{}", line_at(text(), at));
  const std::string value = has(key) ? " = " + excerpt(object_->at(key).dump()) : "";
  refuse("{}{}: {}{}{} {}", source_->file, line, prefix_, key, value, complaint);
}

int64_t Config::integer(const std::string& key, int64_t fallback, int64_t least, int64_t most) const {
  return has(key) ? at(key).integer(least, most) : fallback;
}

double Config::number(const std::string& key, double fallback, double least, double most) const {
  return has(key) ? at(key).number(least, most) : fallback;
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && !fallback) reject(key, "is missing; give it a positive number");
  return number(key, fallback.value_or(0), 1e-30, 1e30);
}

std::vector<double> Config::positives(const std::string& key, int64_t count) const {
  const auto is_positive = [](const nlohmann::json& item) { return item.is_number() && item.get<double>() > 0; };
  if (!has(key) || !object_->at(key).is_array() || std::ssize(object_->at(key)) != count ||
      !std::ranges::all_of(object_->at(key), is_positive))
    reject(key, fmt::format("must be a list of {} positive numbers", count));
  return object_->at(key).get<std::vector<double>>();
}

std::vector<double> Config::numbers(const std::string& key, int64_t count) const {
  const nlohmann::json items =
      is_list(key) ? object_->at(key) : nlohmann::json(count, object_->value(key, nlohmann::json()));
  if (std::ssize(items) != count || !std::ranges::all_of(items, &nlohmann::json::is_number))
    reject(key, fmt::format("must be a list of {} numbers", count));
  return items.get<std::vector<double>>();
}

bool Config::flag(const std::string& key, bool fallback) const { return has(key) ? at(key).flag() : fallback; }

size_t Config::choice(const std::string& key, const std::vector<std::string>& choices) const {
  if (!has(key)) return 0;
  const auto found = std::ranges::find_if(choices, [&](const std::string& word) { return object_->at(key) == word; });
  if (found == choices.end()) reject(key, "is not supported; weft has " + alternatives(choices));
  return found - choices.begin();
}

std::vector<size_t> Config::choices(const std::string& key, const std::vector<std::string>& words) const {
  allow_only_items(key, words);
  std::vector<size_t> chosen;
  for (const nlohmann::json& item : has(key) ? object_->at(key) : nlohmann::json::array()) {
    chosen.push_back(std::ranges::find(words, item.get<std::string>()) - words.begin());
  }
  return chosen;
}

std::optional<Config> Config::object(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  if (!object_->at(key).is_object()) reject(key, "must be an object or null");
  if (object_->at(key).empty()) return std::nullopt;
  Config inner = *this;
  inner.object_ = &object_->at(key);
  inner.prefix_ += key + ".";
  inner.start_ = text().find('"' + key + '"', start_);
  return inner;
}

void Config::allow_only(const std::string& key, const std::vector<std::string>& supported) const {
  const auto matches = [&](const std::string& json) { return object_->at(key) == nlohmann::json::parse(json); };
  if (!has(key) || std::ranges::any_of(supported, matches)) return;
  reject(key, "changes the model in a way that weft does not support; remove the key" +
                  (supported.empty() ? "" : " or set it to " + alternatives(supported)));
}

void Config::allow_only_items(const std::string& key, const std::vector<std::string>& supported) const {
  if (!has(key)) return;
  const auto is_supported = [&](const nlohmann::json& item) {
    return item.is_string() && std::ranges::count(supported, item.get<std::string>()) > 0;
  };
  const nlohmann::json& items = object_->at(key);
  if (!items.is_array() || !std::all_of(items.begin(), items.end(), is_supported)) {
    reject(key, "is not supported; it may list only " + alternatives(supported));
  }
}

}  // namespace weft
