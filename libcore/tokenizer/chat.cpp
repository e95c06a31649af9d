#include "tokenizer/chat.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

constexpr const char* kDefaultTemplate = "default";
constexpr const char* kToolTemplate = "tool_use";
constexpr const char* kLlamaStart = "<|start_header_id|>";
constexpr const char* kChatMlTemplate =
    R"({% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' }}{% endfor %})"
    R"({% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";
constexpr const char* kLlamaTemplate =
    R"({{ '<|begin_of_text|>' }}{% for turn in messages %})"
    R"({{ '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ (turn.content | trim) ~ '<|eot_id|>' }}{% endfor %})"
    R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})";

Json object_in(const CompanionFiles& files, const char* name) {
  const Json object = files.contains(name) ? parse_json(files.at(name), name) : Json();
  return object.is_object() ? object : Json::object();
}

Template plain_template(const ModelTokenizer& tokenizer, ChatStyle style) {
  const bool is_llama =
      style == ChatStyle::kAuto ? tokenizer.id_of(kLlamaStart).has_value() : style == ChatStyle::kLlama3;
  for (const char* token : is_llama ? std::vector{"<|begin_of_text|>", kLlamaStart, "<|end_header_id|>", "<|eot_id|>"}
                                    : std::vector{"<|im_start|>", "<|im_end|>"}) {
    if (tokenizer.id_of(token)) continue;
    refuse(
        "{}: has {}no token {}, which {} needs; name a template's file in data.chat_template, or give rows with a "
        "prompt and a completion",
        tokenizer.place(), style == ChatStyle::kAuto ? "no chat template, and " : "", token,
        is_llama ? "Llama 3's" : "ChatML");
  }
  return {is_llama ? kLlamaTemplate : kChatMlTemplate, "weft's own template"};
}

/// The token that ends a turn: one of the model's stop tokens, or else the first that looks like a mark.
std::optional<int32_t> end_token_in(const std::string& text, const ModelTokenizer& tokenizer) {
  const Ids ids = Encoder(tokenizer).encode(text);
  auto found = std::ranges::find_first_of(ids, tokenizer.stop_tokens());
  const auto is_mark = [&](int32_t id) {
    const std::string_view own = tokenizer.bytes_of(id);
    return own.size() > 3 &&
           ((own.starts_with('<') && own.ends_with('>')) || (own.starts_with('[') && own.ends_with(']')));
  };
  if (found == ids.end()) found = std::ranges::find_if(ids, is_mark);
  return found == ids.end() ? std::nullopt : std::optional(*found);
}

TurnFrame probe_frame(const ChatFormat& format, const Json& kwargs, bool has_system) {
  static constexpr std::array<std::string_view, 4> kTexts{"Qxa1", "Qxb2", "Qxc3", "Qxd4"};
  const auto render = [&](size_t turns, bool invites) {
    Json variables = kwargs;
    variables["add_generation_prompt"] = invites;
    Json& messages = variables["messages"] = Json::array();
    if (has_system) messages.push_back({{"role", "system"}, {"content", "Qxs0"}});
    for (size_t i = 0; i < turns; ++i)
      messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", kTexts.at(i)}});
    RenderedTemplate rendered = format.render(variables);
    if (has_system) rendered.by_message.erase(rendered.by_message.begin());
    return rendered;
  };
  TurnFrame frame{true};
  const std::string invited = render(1, true).text;
  const RenderedTemplate asked = render(1, false);
  const size_t asked_end = asked.by_message[0].empty() ? asked.text.size() : asked.by_message[0].end;
  if (invited.starts_with(std::string_view(asked.text).substr(0, asked_end)))
    frame.invitation = invited.substr(asked_end);

  const auto [text, generated, turns] = render(kTexts.size(), false);
  const size_t earlier = text.find(kTexts[1]);
  if (earlier != std::string::npos && earlier >= turns[1].first && earlier < turns[1].end)
    frame.opening = text.substr(turns[1].first, earlier - turns[1].first);
  // What follows every chat is an invitation only if answers start with it.
  if (invited == asked.text && !frame.opening.starts_with(frame.invitation)) frame.invitation.clear();
  if (const size_t last = text.rfind(kTexts[3]); last != std::string::npos) {
    const size_t after = last + kTexts[3].size();
    const size_t end = turns[3].end >= after ? turns[3].end : text.size();
    frame.closing = text.substr(after, end - after);
    frame.sequel = text.substr(end);
  }
  return frame;
}

}  // namespace

ChatSettings::ChatSettings(const ChoiceOrFile<ChatStyle>& chosen, std::string day)
    : style(chosen.choice), place(chosen.file.string()), date(day.empty() ? todays_date() : std::move(day)) {
  if (place.empty()) return;
  source = read_text_file(chosen.file, "data.chat_template", kMostTokenizerBytes);
  if (chosen.file.extension() != ".json") return;
  const std::map<std::string, ChatTemplateText> named =
      chat_templates_in({{"chat_template.json", source}}, chosen.file.parent_path().string());
  if (!named.contains(kDefaultTemplate)) refuse("{}: has no default chat_template; name a file of Jinja", place);
  source = named.at(kDefaultTemplate).source;
}

bool may_print_date(const CompanionFiles& files, const ChatSettings& settings) {
  const auto does = [](const std::string& text) { return text.find("strftime_now") != std::string::npos; };
  if (!settings.place.empty() || settings.style != ChatStyle::kAuto) return does(settings.source);
  return std::ranges::any_of(files,
                             [&](const auto& file) { return file.first != kTokenizerName && does(file.second); });
}

ChatFormat::ChatFormat(const ModelTokenizer& tokenizer, const ChatSettings& settings)
    : special_tokens_(tokenizer.special_tokens()),
      today_(parse_date(settings.date.empty() ? todays_date() : settings.date).value()),
      stops_(tokenizer.stop_tokens()) {
  const std::map<std::string, ChatTemplateText>& own = tokenizer.chat_templates();
  if (!settings.place.empty()) {
    templates_.try_emplace(kDefaultTemplate, settings.source, settings.place);
  } else if (settings.style != ChatStyle::kAuto || own.empty()) {
    is_plain_ = true;
    templates_.emplace(kDefaultTemplate, plain_template(tokenizer, settings.style));
  } else {
    is_models_own_ = true;
    if (!own.contains(kDefaultTemplate))
      refuse(
          "{}: none of its chat templates is named default; save the one to use in a file, and name that in "
          "data.chat_template",
          tokenizer.place());
    for (const char* name : {kDefaultTemplate, kToolTemplate}) {
      if (own.contains(name)) templates_.try_emplace(name, own.at(name).source, own.at(name).place);
    }
  }
  const TurnFrame frame = frame_of(*this, Json::object());
  std::optional<int32_t> end = end_token_in(frame.closing, tokenizer);
  if (!end) end = end_token_in(frame.sequel, tokenizer);
  has_end_token_ = end.has_value();
  if (end) stops_.insert(stops_.begin(), *end);
}

const Template& ChatFormat::template_for(const Json& variables) const {
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  return templates_.at(has_tools && templates_.contains(kToolTemplate) ? kToolTemplate : kDefaultTemplate);
}

RenderedTemplate ChatFormat::render(Json& variables) const {
  for (const auto& [key, token] : special_tokens_) variables.emplace(key, token);
  for (const char* key : {"tools", "documents"}) variables.emplace(key, nullptr);
  return template_for(variables).render(variables, today_);
}

uint64_t ChatFormat::checksum() const {
  uint64_t sum = 0;
  for (const auto& [name, own] : templates_) sum = fold(sum, hash_name(own.source()));
  return sum | 1;
}

/// A file of Jinja wins over tokenizer_config.json, which alone can hold several.
void ChatFormat::write_templates(CompanionFiles& files) const {
  Json config = object_in(files, "tokenizer_config.json");
  files.erase("chat_template.json");
  config["chat_template"] = files["chat_template.jinja"] = templates_.at(kDefaultTemplate).source();
  if (templates_.size() > 1) {
    files.erase("chat_template.jinja");
    config["chat_template"] = Json::array();
    for (const auto& [name, own] : templates_)
      config["chat_template"].push_back({{"name", name}, {"template", own.source()}});
  }
  files["tokenizer_config.json"] = config.dump(2) + "\n";
}

void ChatFormat::describe_in(CompanionFiles& files) const {
  // AutoTokenizer does not read chat_template.json.
  if (!is_models_own_ || (files.contains("chat_template.json") && !files.contains("chat_template.jinja")))
    write_templates(files);
  Json generation = object_in(files, "generation_config.json");
  Ids stops = stop_tokens_in(generation.dump());
  if (!has_end_token_ || std::ranges::count(stops, stops_.front()) > 0) return;
  stops.insert(stops.begin(), stops_.front());
  generation["eos_token_id"] = stops;
  generation.erase("_from_model_config");
  files["generation_config.json"] = generation.dump(2) + "\n";
}

CompanionFiles ChatFormat::files_alone() const {
  Json config(special_tokens_);
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  CompanionFiles files{{"tokenizer_config.json", config.dump()}};
  write_templates(files);
  return files;
}

TurnFrame frame_of(const ChatFormat& format, const Json& kwargs) {
  for (const bool has_system : {false, true}) {
    try {
      return probe_frame(format, kwargs, has_system);
    } catch (const InputError&) {
      continue;  // some templates insist on a system turn
    }
  }
  return {};
}

}  // namespace weft
