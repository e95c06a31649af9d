#include "tokenizer/configuration.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/json.hpp"
#include "base/numbers.hpp"
#include "hf/config.hpp"
#include "tokenizer/classes.hpp"
#include "tokenizer/word_models.hpp"

namespace weft {
namespace {

constexpr const char* kPlainClass = "PreTrainedTokenizerFast";  ///< which takes tokenizer.json's rules
constexpr std::array kSpecialKeys{"bos_token", "eos_token", "unk_token", "sep_token",
                                  "pad_token", "cls_token", "mask_token"};

Path folder_of(const std::string& place) { return place.ends_with(".json") ? Path(place).parent_path() : Path(place); }

nlohmann::json settings_in(const CompanionFiles& files, const char* name, const std::string& place) {
  const std::string file = (folder_of(place) / name).string();
  auto object = files.contains(name) ? parse_json<nlohmann::json>(files.at(name), file) : nlohmann::json::object();
  if (!object.is_object()) refuse("{}: must hold a JSON object; copy the file again", file);
  return object;
}

/// Without "Fast", and empty for one that takes tokenizer.json's rules.
std::string class_name(std::string name) {
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return name == "PreTrainedTokenizer" || name == "TokenizersBackend" || name == "BloomTokenizer" ? "" : name;
}

/// A model's type gives the class where none is named, and some types overrule the name.
std::string class_to_use(const Part& settings, const std::string& place) {
  const Path file = folder_of(place) / "config.json";
  const nlohmann::json json =
      is_present(file) ? parse_json<nlohmann::json>(read_text_file(file, "the model's config", kMostConfigBytes), file)
                       : nlohmann::json();
  const Part model{&json, ""};
  const std::string type = model.text("model_type", "");
  if (type == "mistral" || type == "phi3" || type == "deepseek_v3") return "";
  const std::map<std::string, std::string> usual{
      {"bert", "BertTokenizer"},        {"distilbert", "DistilBertTokenizer"},
      {"cohere", "CohereTokenizer"},    {"gemma", "GemmaTokenizer"},
      {"gemma2", "GemmaTokenizer"},     {"gemma3_text", "GemmaTokenizer"},
      {"gpt2", "GPT2Tokenizer"},        {"gptj", "GPT2Tokenizer"},
      {"gpt_neox", "GPTNeoXTokenizer"}, {"opt", "GPT2Tokenizer"},
      {"roberta", "RobertaTokenizer"},  {"qwen2", "Qwen2Tokenizer"},
      {"qwen3", "Qwen2Tokenizer"},      {"t5", "T5Tokenizer"},
      {"mt5", "T5Tokenizer"},           {"xlm-roberta", "XLMRobertaTokenizer"}};
  if (type == "qwen2") return usual.at(type);
  return class_name(
      settings.text("tokenizer_class", model.text("tokenizer_class", usual.contains(type) ? usual.at(type) : "")));
}

/// Null for tokenizer.json's own rules. Those also stand where the class is for another kind of vocabulary, since its
/// rules would make nonsense of this one.
const TokenizerClass* class_named(const std::string& name, const nlohmann::json& tokenizer) {
  if (name.empty()) return nullptr;
  for (const TokenizerClass& known : tokenizer_classes()) {
    if (std::ranges::count(known.names, name) > 0) return known.kind == vocabulary_kind(tokenizer) ? &known : nullptr;
  }
  refuse("the tokenizer_class {} is not supported; set it to {} to take tokenizer.json as it is, or give rows of ids",
         excerpt(name), kPlainClass);
}

/// SmolLM2 and StarCoder name GPT-2's class, but were trained with their tokenizer.json's own cuts at digits. Only
/// Transformers 5 drops those.
bool has_cuts_of_its_own(const std::string& name, const nlohmann::json& tokenizer, const Part& settings) {
  const nlohmann::json cuts = tokenizer.value("pre_tokenizer", nlohmann::json());
  return name == "GPT2Tokenizer" && !settings.flag("add_prefix_space", false) && cuts.is_object() &&
         cuts.value("type", nlohmann::json()) == "Sequence";
}

std::string content_of(const Part& token) {
  return token.json->is_object() ? token.at("content").text() : token.text();
}

/// tokenizer.json's added_tokens. As in Transformers, a new one takes its id in the vocabulary or else the next that is
/// free, whatever id its file gives it.
class AddedTokenList {
 public:
  explicit AddedTokenList(const Part& vocabulary) {
    vocabulary_.reserve(vocabulary.json->size());
    for (const auto& [token, id] : tokens_with_ids(vocabulary)) {
      vocabulary_[token] = id;
      next_id_ = std::max(next_id_, id + 1);
    }
  }

  void keep(const Part& token) {
    next_id_ = std::max(next_id_, token.at("id").id() + 1);
    tokens_[content_of(token)] = *token.json;
  }

  void add(const Part& token, bool is_special) {
    const std::string content = content_of(token);
    if (content.empty()) return;
    is_special = is_special || token.flag("special", false);
    nlohmann::json& own = tokens_[content];
    if (own.is_null())
      own["id"] = static_cast<uint32_t>(vocabulary_.contains(content) ? vocabulary_.at(content) : next_id_++);
    own["content"] = content;
    own["special"] = is_special;
    own["normalized"] = token.flag("normalized", !is_special);
    for (const char* flag : {"single_word", "lstrip", "rstrip"}) own[flag] = token.flag(flag, false);
  }

  /// Leaves one that is there as it is.
  void add_special(const Part& token) {
    if (!has(content_of(token))) add(token, true);
  }

  [[nodiscard]] bool has(const std::string& content) const { return tokens_.contains(content); }
  [[nodiscard]] bool has_id(const std::string& content) const { return has(content) || vocabulary_.contains(content); }

  [[nodiscard]] nlohmann::json by_id() const {
    std::vector<nlohmann::json> all;
    all.reserve(tokens_.size());
    for (const auto& [content, token] : tokens_) all.push_back(token);
    std::ranges::stable_sort(all, {}, [](const nlohmann::json& token) { return token.at("id").get<int64_t>(); });
    return all;
  }

 private:
  std::unordered_map<std::string_view, int32_t> vocabulary_;
  std::map<std::string, nlohmann::json> tokens_;
  int32_t next_id_ = 0;
};

/// It first reads the parts of tokenizer.json that settings are mixed with, so that a fault in one names that file.
AddedTokenList empty_list_for(const Part& root, const std::string& place) {
  try {
    for (const Part& token : root.has("added_tokens") ? root.at("added_tokens").items() : std::vector<Part>()) {
      std::ignore = std::pair(token.at("id").id(), token.at("content").text());
      for (const char* flag : {"special", "normalized", "single_word", "lstrip", "rstrip"})
        std::ignore = token.flag(flag, false);
    }
    if (root.has("normalizer")) std::ignore = root.at("normalizer").steps("normalizers");
    return AddedTokenList(root.at("model").at("vocab"));
  } catch (const InputError& error) {
    refuse("{}: {}", tokenizer_file_at(place), error.what());
  }
}

/// added_tokens_decoder takes the place of the older added_tokens.json, and for a class of tokenizer.json's list too.
std::map<int64_t, nlohmann::json> listed_tokens(const Part& settings, const nlohmann::json& older,
                                                const std::vector<Part>& own) {
  std::map<int64_t, nlohmann::json> listed;
  if (settings.has("added_tokens_decoder")) {
    const Part decoder = settings.at("added_tokens_decoder");
    for (const auto& [id, token] : decoder.json->items()) {
      decoder.expect(parse_count(id) && token.is_object(), "tokens by their ids");
      listed[parse_count(id).value()] = token;
    }
    return listed;
  }
  const std::string named = settings.json->dump();
  for (const auto& [content, id] : older.items()) {
    listed[Part{&id, "an id of added_tokens.json"}.id()] = {
        {"content", content}, {"special", named.find(nlohmann::json(content).dump()) != std::string::npos}};
  }
  for (const Part& token : own) listed[token.at("id").id()] = *token.json;
  return listed;
}

void add_special_tokens(const Part& settings, AddedTokenList& added) {
  for (const char* key : kSpecialKeys) {
    if (settings.has(key)) added.add_special(settings.at(key));
  }
  for (const auto& [key, token] : settings.json->items()) {
    if (key.ends_with("_token") && token.is_string()) added.add_special({&token, key});
  }
  // The newer key takes the place of the older one as a list, but not as tokens by their names.
  for (const char* extra : {"extra_special_tokens", "additional_special_tokens"}) {
    if (!settings.has(extra)) continue;
    for (const nlohmann::json& token : *settings.at(extra).json) added.add_special({&token, extra});
    if (!settings.at(extra).json->is_object()) return;
  }
}

/// T5's marks for masked spans, unless tokenizer_config.json itself lists the further special tokens.
void name_sentinels(const nlohmann::json& config, nlohmann::json& settings) {
  constexpr const char* kList = "additional_special_tokens";
  constexpr int64_t kMostSentinels = 1 << 16;
  if (config.contains(kList) || config.value("extra_special_tokens", nlohmann::json()).is_array()) return;
  const Part given{&settings, ""};
  const int64_t count = given.has("extra_ids") ? given.at("extra_ids").setting().integer(0, kMostSentinels) : 100;
  for (const Part& token : given.has(kList) ? given.at(kList).items() : std::vector<Part>()) {
    if (content_of(token).find("<extra_id_") != std::string::npos) return;
  }
  for (int64_t i = 0; i < count; ++i) settings[kList].push_back(fmt::format("<extra_id_{}>", i));
}

void apply_settings(nlohmann::json& tokenizer, nlohmann::json& settings, const TokenizerClass* rules,
                    const nlohmann::json& older_tokens, AddedTokenList added) {
  const Part root{&tokenizer, ""};
  const Part given{&settings, ""};
  if (given.flag("split_special_tokens", false))
    refuse("split_special_tokens is not supported; set it to false, or give rows of ids");
  const std::vector<Part> own = root.has("added_tokens") ? root.at("added_tokens").items() : std::vector<Part>();
  for (const Part& token : rules == nullptr ? own : std::vector<Part>()) added.keep(token);
  for (const auto& [id, token] : listed_tokens(given, older_tokens, own)) {
    const bool is_kept = rules == nullptr && !given.has("added_tokens_decoder") && added.has(content_of({&token, ""}));
    if (!is_kept) added.add({&token, "an added token"}, false);
  }
  for (const auto& [key, content] : rules != nullptr ? rules->special_tokens : std::map<std::string, std::string>()) {
    if (!settings.contains(key) && added.has_id(content)) settings[key] = content;
  }
  add_special_tokens(given, added);
  if (nlohmann::json all = added.by_id(); !all.empty() || !own.empty()) tokenizer["added_tokens"] = std::move(all);
  for (const char* key : kSpecialKeys) {
    if (given.has(key)) settings[key] = content_of(given.at(key));
  }
  if (rules != nullptr) rules->rebuild(tokenizer, given);
}

/// A null takes a class's own token away. The others are there even if the vocabulary lacks them.
std::map<std::string, std::string> special_tokens_of(const Part& settings, const TokenizerClass* rules,
                                                     const Part& root) {
  std::map<std::string, std::string> tokens;
  if (rules != nullptr) tokens = rules->special_tokens;
  if (root.has("padding") && root.at("padding").has("pad_token"))
    tokens.emplace("pad_token", root.at("padding").at("pad_token").text());
  for (const auto& [key, token] : settings.json->items()) {
    if (!key.ends_with("_token")) continue;
    if (token.is_null()) tokens.erase(key);
    if (token.is_string() || token.contains("content")) tokens[key] = content_of({&token, key});
  }
  const nlohmann::json named = settings.json->value("extra_special_tokens", nlohmann::json());
  if (!named.is_object()) return tokens;
  for (const auto& [key, token] : named.items()) tokens[key] = content_of({&token, "extra_special_tokens"});
  return tokens;
}

/// Without a class of its own, an export would get that of its model's type.
std::string config_naming(const std::string& name, nlohmann::json config, const nlohmann::json& tokenizer) {
  const nlohmann::json own = config.value("tokenizer_class", nlohmann::json());
  if (own.is_string() && class_name(own) == name) return "";
  config["tokenizer_class"] = name.empty() ? kPlainClass : name;
  if (name.empty() && vocabulary_kind(tokenizer) == VocabularyKind::kWordPiece) {  // what BERT's class would have said
    config.emplace("model_input_names", nlohmann::json::array({"input_ids", "token_type_ids", "attention_mask"}));
    for (const auto& [key, content] : class_named("BertTokenizer", tokenizer)->special_tokens) {
      for (const nlohmann::json& token : tokenizer.value("added_tokens", nlohmann::json::array())) {
        if (token.at("content") == content) config.emplace(key, content);
      }
    }
  }
  return config.dump(2) + "\n";
}

/// All but the vocabulary and the merges, which no setting changes.
nlohmann::json rules_of(const nlohmann::json& tokenizer) {
  nlohmann::json rules = nlohmann::json::object();
  for (const auto& [key, part] : tokenizer.items()) {
    if (key != "model") rules[key] = part;
  }
  for (const auto& [key, option] : tokenizer.at("model").items()) {
    if (key != "vocab" && key != "merges") rules["model"][key] = option;
  }
  return rules;
}

}  // namespace

ConfiguredTokenizer configure_tokenizer(const CompanionFiles& files, const std::string& place) {
  if (!files.contains(kTokenizerName))
    refuse("{}: has no tokenizer.json; download it, or write it with Transformers' AutoTokenizer and save_pretrained",
           place);
  ConfiguredTokenizer configured{files.at(kTokenizerName)};
  auto tokenizer = parse_json<nlohmann::json>(configured.json, tokenizer_file_at(place));
  const Part root{&tokenizer, ""};
  // Tokenizer says what is wrong with one that has no vocabulary.
  if (!root.has("model") || !root.at("model").has("vocab")) return configured;
  AddedTokenList added = empty_list_for(root, place);
  const nlohmann::json config = settings_in(files, "tokenizer_config.json", place);
  const nlohmann::json special_tokens = settings_in(files, "special_tokens_map.json", place);
  const nlohmann::json older_tokens = settings_in(files, "added_tokens.json", place);
  nlohmann::json settings = config;
  if (!config.contains("added_tokens_decoder")) settings.update(special_tokens);
  const nlohmann::json before = rules_of(tokenizer);
  try {
    const Part given{&settings, ""};
    const std::string name = class_to_use(given, place);
    const TokenizerClass* named = class_named(name, tokenizer);
    const TokenizerClass* rules = has_cuts_of_its_own(name, tokenizer, given) ? nullptr : named;
    configured.special_tokens = special_tokens_of(given, named, root);
    if (rules != nullptr && rules->has_sentinels) name_sentinels(config, settings);
    apply_settings(tokenizer, settings, rules, older_tokens, std::move(added));
    configured.config = config_naming(rules != nullptr ? name : "", config, tokenizer);
    const Part fallback{&special_tokens, ""};
    configured.eos_token =
        given.text("eos_token", fallback.has("eos_token") ? content_of(fallback.at("eos_token")) : "");
    configured.mask_token = given.text("mask_token", "");
    configured.truncates_left = given.text("truncation_side", "right") == "left";
  } catch (const InputError& error) {
    refuse("{}: {}", config.empty() ? tokenizer_file_at(place) : (folder_of(place) / "tokenizer_config.json").string(),
           error.what());
  }
  if (rules_of(tokenizer) != before) configured.json = tokenizer.dump();
  return configured;
}

}  // namespace weft
