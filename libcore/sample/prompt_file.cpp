#include "sample/prompt_file.hpp"

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "data/chat_rows.hpp"
#include "data/inputs.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

constexpr const char* kPromptsRole = "the prompts";
constexpr std::array kPromptKeys{"prompt", "prompt_ids", "input_ids", "messages", "conversations"};

[[noreturn]] void refuse_missing_prompt(const Record& record) {
  refuse("{}: the row's prompt has no value; give it one, or remove the row", record.place());
}

std::string prompt_key_of(const Record& record) {
  std::vector<std::string> keys;
  std::ranges::copy_if(kPromptKeys, std::back_inserter(keys), [&](const char* key) { return record.has(key); });
  if (keys.empty() && record.object.contains("prompt")) refuse_missing_prompt(record);
  if (keys.empty()) {
    refuse("{}: the row has no prompt, but only {}; give it prompt, prompt_ids or messages", record.place(),
           record.keys());
  }
  if (keys.size() > 1) refuse("{}: the row has both {} and {}; keep one", record.place(), keys[0], keys[1]);
  return keys.front();
}

std::vector<int64_t> prompt_ids_in(const Record& record, const std::string& key) {
  const nlohmann::json& list = record.object[key];
  const char* remedy = "give a list of whole numbers, such as [12, 7, 40]";
  if (!list.is_array()) refuse("{}: {} = {} is not a list; {}", record.place(), key, excerpt(list.dump()), remedy);
  std::vector<int64_t> ids;
  for (const nlohmann::json& item : list) {
    const std::optional<int64_t> id = whole_number(item);
    if (!id) refuse("{}: {} holds {}; {}", record.place(), key, excerpt(item.dump()), remedy);
    ids.push_back(*id);
  }
  if (record.has("attention_mask") && std::ranges::count(record.object["attention_mask"], nlohmann::json(0)) > 0)
    refuse("{}: attention_mask marks some of the ids as padding; remove those", record.place());
  return ids;
}

Json one_user_turn(const std::string& text) { return Json::array({Json{{"role", "user"}, {"content", text}}}); }

/// The prompt is read as the row's messages, which keeps its system message and tools, and leaves out a completion.
Chat chat_of_prompt(const Record& record) {
  Json row = record.source.empty() ? Json(record.object) : Json::parse(record.source);
  const Json prompt = row["prompt"];
  row["messages"] = prompt.is_array() ? prompt : one_user_turn(prompt.get<std::string>());
  const std::string line = row.dump();
  return chat_of(parse_record(line, *record.file, record.line));
}

class PromptReader {
 public:
  PromptReader(PromptCoder& coder, const std::optional<Chat>& opening) : coder_(coder), opening_(opening) {}

  PromptFile read(const Path& path) && {
    const MappedText file(path, kPromptsRole);
    if (is_csv(path)) {
      for_each_csv_record(file.text(), file.name(), [&](const Record& record) {
        if (record.has("prompt") && record.text("prompt", "").empty()) refuse_missing_prompt(record);
        add_row(record);
        return true;
      });
    } else {
      add_lines(file, TextStream(path, kPromptsRole).is_table() || holds_json_lines(path, file.text(), "prompt_ids"));
    }
    if (read_.prompts.empty()) refuse("{}: has no prompts; write one on each line", file.name());
    return std::move(read_);
  }

 private:
  void add_lines(const MappedText& file, bool holds_json) {
    std::string_view rest = file.text();
    for (int64_t number = 1; !rest.empty(); ++number) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      const size_t solid = line.find_first_not_of(" \t");
      if (solid == std::string_view::npos) continue;
      const std::string place = fmt::format("{}:{}", file.name(), number);
      if (!holds_json) {
        read_.prompts.push_back(of_line(std::string(line), place));
        read_.names.emplace_back();
      } else if (line[solid] == '{' && line.find_first_not_of("{ \t") != std::string_view::npos) {
        add_row(parse_record(line, file.name(), number));
      } else {
        refuse(R"({}: is not a whole JSON object; write each row on one line, as {{"prompt": "..."}})", place);
      }
    }
  }

  void add_row(const Record& record) {
    read_.prompts.push_back(of_row(record));
    read_.names.push_back(record.has("id") ? Json(record.object["id"]) : Json());
  }

  Prompt of_row(const Record& record) {
    const std::string key = prompt_key_of(record);
    if (key.ends_with("_ids")) {
      if (opening_)
        refuse("{}: has {}, which --chat cannot make a message of; give text, or drop --chat", record.place(), key);
      return coder_.of_ids(prompt_ids_in(record, key), record.place());
    }
    if (key != "prompt") return of_chat(chat_of(record), record.place());
    const nlohmann::json& prompt = record.object[key];
    if (!prompt.is_string() && !prompt.is_array())
      refuse("{}: prompt = {} is neither text nor a list of turns; quote it", record.place(), excerpt(prompt.dump()));
    if (opening_ || prompt.is_array()) return of_chat(chat_of_prompt(record), record.place());
    return coder_.of_text(prompt.get<std::string>(), record.place());
  }

  Prompt of_line(const std::string& line, const std::string& place) {
    return opening_ ? of_chat({.messages = one_user_turn(line)}, place) : coder_.of_text(line, place);
  }

  Prompt of_chat(Chat chat, const std::string& place) {
    if (chat.messages.back()["role"] == "assistant")
      refuse("{}: the chat ends with the assistant's turn; remove that, for the model to write it", place);
    if (!opening_) return coder_.of_chat(std::move(chat), place);
    if (!opening_->messages.empty() && chat.messages[0]["role"] != "system") {
      chat.messages.insert(chat.messages.begin(), opening_->messages[0]);
      for (auto& [message, parts] : std::exchange(chat.parts, {})) chat.parts[message + 1] = std::move(parts);
    }
    for (const auto& variable : opening_->kwargs.items()) chat.kwargs.emplace(variable.key(), Json(variable.value()));
    return coder_.of_chat(std::move(chat), place);
  }

  PromptCoder& coder_;
  const std::optional<Chat>& opening_;
  PromptFile read_;
};

}  // namespace

PromptFile read_prompt_file(const Path& path, PromptCoder& coder, const std::optional<Chat>& opening) {
  return PromptReader(coder, opening).read(path);
}

}  // namespace weft
