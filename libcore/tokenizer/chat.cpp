#include "tokenizer/chat.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr const char* kChatMlStart = "<|im_start|>";
constexpr const char* kLlamaStart = "<|start_header_id|>";

constexpr const char* kChatMlTemplate =
    R"({% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' }}{% endfor %})"
    R"({% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";
constexpr const char* kLlamaTemplate =
    R"({{ '<|begin_of_text|>' }}{% for turn in messages %})"
    R"({{ '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ (turn.content | trim) ~ '<|eot_id|>' }}{% endfor %})"
    R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})";

bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

/// The text of a system turn that the template spells out whole.
std::string default_system_in(const std::string& jinja) {
  std::string found;
  Pattern(R"(<\|im_start\|>system(?:\\n|\n)\K(?:[^'"{}<\\]|\\')+(?=<\|im_end\|>))")
      .for_each_match(jinja, [&](size_t first, size_t end) { found = jinja.substr(first, end - first); });
  std::erase(found, '\\');
  return found;
}

nlohmann::json object_in(const CompanionFiles& files, const char* name) {
  const auto object = files.contains(name) ? parse_json<nlohmann::json>(files.at(name), name) : nlohmann::json();
  return object.is_object() ? object : nlohmann::json::object();
}

}  // namespace

ChatFormat::ChatFormat(const ModelTokenizer& tokenizer, const std::string& style) {
  const std::string& jinja = tokenizer.chat_template();
  is_models_own_ = style == "auto" && !jinja.empty();
  is_llama_ = style == "auto" ? (is_models_own_ ? has(jinja, kLlamaStart) : tokenizer.id_of(kLlamaStart).has_value())
                              : style == "llama3";
  if (is_models_own_ &&
      (!has(jinja, is_llama_ ? kLlamaStart : kChatMlStart) || has(jinja, "<think>") || has(jinja, "<|im_sep|>"))) {
    refuse(
        "{}: its chat template is not plain ChatML or Llama 3; set data.chat_template to chatml or llama3 to replace "
        "it, or give rows of ids",
        tokenizer.place());
  }
  for (const char* token : is_llama_ ? std::vector{"<|begin_of_text|>", kLlamaStart, "<|end_header_id|>", "<|eot_id|>"}
                                     : std::vector{kChatMlStart, "<|im_end|>"}) {
    if (!tokenizer.id_of(token))
      refuse("{}: has no token {}, which chat needs; use a model that has it, or rows with a prompt and a completion",
             tokenizer.place(), token);
    stop_ = *tokenizer.id_of(token);
  }
  if (is_models_own_ && !is_llama_) default_system_ = default_system_in(jinja);
  // Llama 3.1's own date. 3.2 writes the day's, which would change the rows at every resume.
  if (is_models_own_ && is_llama_ && has(jinja, "Cutting Knowledge Date: December 2023"))
    system_preamble_ = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";
}

std::string ChatFormat::header(const std::string& role) const {
  return is_llama_ ? kLlamaStart + role + "<|end_header_id|>\n\n" : kChatMlStart + role + "\n";
}

Conversation ChatFormat::encode(Encoder& encoder, std::vector<ChatMessage> messages, bool invites_answer) const {
  if ((!default_system_.empty() || !system_preamble_.empty()) &&
      (messages.empty() || messages.front().role != "system"))
    messages.insert(messages.begin(), {"system", default_system_});
  Conversation whole;
  if (is_llama_) encoder.append("<|begin_of_text|>", whole.ids);
  // Each turn starts with a special token, so its ids are those that it has within the whole text.
  for (const ChatMessage& message : messages) {
    const std::string content = (&message == &messages.front() ? system_preamble_ : "") +
                                std::string(trimmed(message.content, is_llama_, is_llama_));
    const Ids opening = encoder.encode(header(message.role));
    const Ids turn = encoder.encode(header(message.role) + content + (is_llama_ ? "<|eot_id|>" : "<|im_end|>\n"));
    const auto answer = std::ranges::mismatch(turn, opening).in1;
    const auto end = std::find(turn.rbegin(), turn.rend(), stop_).base();
    whole.is_answer.resize(whole.ids.size());
    for (auto id = turn.begin(); id != turn.end(); ++id)
      whole.is_answer.push_back(message.role == "assistant" && message.is_target && id >= answer && id < end);
    whole.ids.insert(whole.ids.end(), turn.begin(), turn.end());
  }
  if (invites_answer) encoder.append(header("assistant"), whole.ids);
  whole.is_answer.resize(whole.ids.size());
  return whole;
}

void ChatFormat::describe_in(CompanionFiles& files) const {
  if (!is_models_own_) {
    nlohmann::json config = object_in(files, "tokenizer_config.json");
    config["chat_template"] = files["chat_template.jinja"] = is_llama_ ? kLlamaTemplate : kChatMlTemplate;
    files["tokenizer_config.json"] = config.dump(2) + "\n";
  }
  nlohmann::json generation = object_in(files, "generation_config.json");
  Ids stops = stop_tokens_in(generation.dump());
  if (std::ranges::count(stops, stop_) > 0) return;
  stops.insert(stops.begin(), stop_);
  generation["eos_token_id"] = stops;
  generation.erase("_from_model_config");
  files["generation_config.json"] = generation.dump(2) + "\n";
}

}  // namespace weft
