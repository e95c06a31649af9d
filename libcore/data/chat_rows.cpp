#include "data/chat_rows.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "data/fields.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

/// Keys are looked up one by one in an object that keeps their order.
constexpr size_t kMostKeysInAChat = 1 << 12;
constexpr const char* kTurnRemedy = R"(write each message as {"role": "user", "content": "..."})";

void check_key_counts(const nlohmann::json& value, const Record& record) {
  if (value.is_object() && value.size() > kMostKeysInAChat)
    refuse("{}: has an object of over {} keys; write it as text", record.place(), with_commas(kMostKeysInAChat));
  if (!value.is_structured()) return;
  for (const nlohmann::json& item : value) check_key_counts(item, record);
}

/// Whether its turns are only a role and then a text, so that it need not be parsed again for the order of its keys.
bool is_plain_chat(const Record& record) {
  const auto is_plain = [](const nlohmann::json& turn) {
    return turn.size() == 2 && turn.contains("role") && turn.contains("content") && turn["role"].is_string() &&
           turn["content"].is_string();
  };
  const auto is_read = [&](const char* key) { return record.has(key); };
  const auto turns = record.object.find("messages");
  return turns != record.object.end() && turns->is_array() && !turns->empty() &&
         std::all_of(turns->begin(), turns->end(), is_plain) &&
         std::ranges::none_of(
             std::array{"system", "system_prompt", "tools", "functions", "documents", "chat_template_kwargs"},
             is_read) &&
         record.source.find(R"("role")") < record.source.find(R"("content")");
}

/// A tool's result may also be any other JSON.
bool is_list_of_parts(const Json& content) {
  const auto is_part = [](const Json& part) {
    const Json type = part.is_object() ? part.value("type", Json()) : Json();
    return type.is_string() && (part.contains("text") || part.contains(type.get<std::string>()) || type == "image");
  };
  return content.is_array() && !content.empty() && std::all_of(content.begin(), content.end(), is_part);
}

class ChatReader {
 public:
  /// A template prints an object's keys in the row's own order, which the record has lost.
  explicit ChatReader(const Record& record) : record_(record) {
    if (is_plain_chat(record)) {
      for (const nlohmann::json& turn : record.object["messages"]) {
        Json& own = row_["messages"].emplace_back();
        for (const char* key : {"role", "content"}) own[key] = turn[key].get_ref<const std::string&>();
      }
      return;
    }
    check_key_counts(record.object, record);
    row_ = record.source.empty() ? Json(record.object) : Json::parse(record.source);
  }

  Chat read() && {
    if (const char* key = first_of({"messages", "conversations", "conversation"})) {
      add_turns(key, true);
    } else if (has_turns(record_)) {
      add_turns_or_text("prompt", "user", false);
      add_turns_or_text("completion", "assistant", true);
    } else {
      add_instruction();
    }
    if (chat_.messages.empty()) refuse("{}: the chat has no turns; remove the row", record_.place());
    if (const char* key = first_of({"system", "system_prompt"});
        key != nullptr && chat_.messages[0]["role"] != "system") {
      if (const std::string text = text_of(row_[key]); !text.empty()) {
        chat_.messages.insert(chat_.messages.begin(), Json{{"role", "system"}, {"content", text}});
        chat_.is_target.insert(chat_.is_target.begin(), false);
        for (auto& [message, parts] : std::exchange(chat_.parts, {})) chat_.parts[message + 1] = std::move(parts);
      }
    }
    chat_.tools = take("tools", Json::value_t::array);
    for (Json& function : chat_.tools.is_null() ? take("functions", Json::value_t::array) : Json())
      chat_.tools.push_back({{"type", "function"}, {"function", std::move(function)}});
    // Rows also have this key for plain text, which no template takes.
    if (const Json given = row_.value("documents", Json());
        given.is_array() || (given.is_string() && given.get<std::string>().starts_with('[')))
      chat_.documents = take("documents", Json::value_t::array);
    if (Json kwargs = take("chat_template_kwargs", Json::value_t::object); !kwargs.is_null())
      chat_.kwargs = std::move(kwargs);
    return std::move(chat_);
  }

 private:
  [[nodiscard]] const char* first_of(std::initializer_list<const char*> keys) const {
    const auto* found = std::ranges::find_if(keys, [&](const char* key) { return record_.has(key); });
    return found == keys.end() ? nullptr : *found;
  }

  /// Tables hold lists and objects of no fixed shape as text.
  [[nodiscard]] Json unquoted(Json value, const std::string& key, Json::value_t type) const {
    if (value.is_string()) {
      const std::string text = value.get<std::string>();
      if (text.empty()) return {};
      if (nlohmann::json::accept(text)) {
        check_key_counts(parse_json<nlohmann::json>(text, *record_.file, record_.line), record_);
        value = Json::parse(text);
      }
    }
    if (!value.is_null() && value.type() != type)
      refuse("{}: {} must be {}", record_.place(), key, type == Json::value_t::array ? "a list" : "an object");
    return value;
  }

  /// Null if it is absent.
  Json take(const char* key, Json::value_t type) {
    return record_.has(key) ? unquoted(std::move(row_[key]), key, type) : Json();
  }

  [[nodiscard]] std::string text_of(const Json& content) const {
    if (content.is_string()) return content.get<std::string>();
    if (content.is_number()) return content.dump();
    if (!content.is_array())
      refuse("{}: content = {} must be text, or a list of parts", record_.place(), excerpt(content.dump()));
    std::string text;
    for (const Json& part : content) {
      const Json type = part.is_object() ? part.value("type", Json("text")) : Json("text");
      const Json own = part.is_object() ? part.value("text", Json()) : Json();
      if (!own.is_string() || (type != "text" && type != "input_text" && type != "output_text"))
        refuse("{}: the content part {} is not text, and this model takes only that; remove it", record_.place(),
               excerpt(type == "text" ? part.dump() : type.dump()));
      text += own.get_ref<const std::string&>();
    }
    return text;
  }

  [[nodiscard]] std::string role_of(const Json& given) const {
    static const std::map<std::string, std::string> kRoles{
        {"system", "system"},       {"developer", "developer"},     {"user", "user"},         {"human", "user"},
        {"assistant", "assistant"}, {"gpt", "assistant"},           {"chatgpt", "assistant"}, {"model", "assistant"},
        {"bot", "assistant"},       {"function_call", "assistant"}, {"tool", "tool"},         {"function", "tool"},
        {"observation", "tool"},    {"function_response", "tool"},  {"ipython", "ipython"}};
    if (!given.is_string()) refuse("{}: a message has no role; {}", record_.place(), kTurnRemedy);
    const auto found = kRoles.find(lower_case(given.get<std::string>()));
    if (found == kRoles.end())
      refuse("{}: the role {} is not supported; use system, developer, user, assistant or tool", record_.place(),
             excerpt(given.get<std::string>()));
    return found->second;
  }

  /// Gives ShareGPT's turn OpenAI's keys.
  void translate(Json& turn) const {
    Json own{{"role", turn["from"]}, {"content", turn.value("value", Json())}};
    if (turn["from"] == "function_call") {
      const std::string text = text_of(own["content"]);
      const bool is_list = trimmed(text).starts_with('[');
      const Json calls =
          unquoted(text, "a function_call's value", is_list ? Json::value_t::array : Json::value_t::object);
      own["content"] = "";
      for (const Json& call : is_list ? calls : Json::array({calls}))
        own["tool_calls"].push_back({{"type", "function"}, {"function", call}});
    }
    for (const auto& item : turn.items()) {
      if (item.key() != "from" && item.key() != "value") own.emplace(item.key(), Json(item.value()));
    }
    turn = std::move(own);
  }

  void add_turn(Json turn, bool may_be_target) {
    if (!turn.is_object())
      refuse("{}: the message {} is not an object; {}", record_.place(), excerpt(turn.dump()), kTurnRemedy);
    // A table gives every turn every key, and templates ask whether a key is there.
    for (auto item = turn.begin(); item != turn.end();)
      item = item->is_null() && item.key() != "content" ? turn.erase(item) : std::next(item);
    if (!turn.contains("role") && turn.contains("from")) translate(turn);
    const std::string role = role_of(turn.value("role", Json()));
    turn["role"] = role;
    if (turn.contains("tool_calls"))
      turn["tool_calls"] = unquoted(std::move(turn["tool_calls"]), "tool_calls", Json::value_t::array);
    if (turn.contains("tool_calls") && turn["tool_calls"].empty()) turn.erase("tool_calls");
    if (turn.contains("function_call") && !turn.contains("tool_calls")) {
      const Json call = unquoted(turn["function_call"], "function_call", Json::value_t::object);
      if (!call.is_null()) turn["tool_calls"].push_back({{"type", "function"}, {"function", call}});
    }
    const auto content = turn.find("content");
    if (content == turn.end() || content->is_null()) {
      if (!turn.contains("tool_calls"))
        refuse("{}: a message of the {} has no content; {}", record_.place(), role, kTurnRemedy);
      turn["content"] = nullptr;
    } else if (!content->is_string() && (role != "tool" || is_list_of_parts(*content))) {
      if (content->is_array()) chat_.parts[chat_.messages.size()] = *content;
      *content = text_of(*content);
    }
    const bool has_flags = turn.size() > 2;
    const bool is_target =
        has_flags ? turn_is_target({record_.file, record_.line, nlohmann::json(turn)}, role) : role == "assistant";
    chat_.is_target.push_back(is_target && may_be_target);
    chat_.messages.push_back(std::move(turn));
  }

  void add_text(const char* role, std::string text, bool may_be_target = true) {
    add_turn({{"role", role}, {"content", std::move(text)}}, may_be_target);
  }

  void add_turns(const char* key, bool may_be_targets) {
    for (Json& turn : take(key, Json::value_t::array)) add_turn(std::move(turn), may_be_targets);
  }

  void add_turns_or_text(const char* key, const char* role, bool may_be_targets) {
    if (record_.has(key) && record_.object[key].is_array()) return add_turns(key, may_be_targets);
    add_text(role, record_.text(key, "give a prompt and a completion, or messages"), may_be_targets);
  }

  void add_instruction() {
    for (const Json& pair : take("history", Json::value_t::array)) {
      if (!pair.is_array() || pair.size() != 2)
        refuse("{}: history must be a list of pairs, each a question and its answer", record_.place());
      add_text("user", text_of(pair[0]));
      add_text("assistant", text_of(pair[1]));
    }
    const char* remedy = "give an instruction and its output as text";
    std::string asked = record_.text("instruction", remedy);
    for (const char* key : {"input", "context"}) {
      if (record_.has(key) && !record_.text(key, remedy).empty())
        asked += (asked.empty() ? "" : "\n\n") + record_.text(key, remedy);
    }
    add_text("user", std::move(asked));
    add_text("assistant", text_of(row_[first_of({"output", "response"})]));
  }

  const Record& record_;
  Json row_;
  Chat chat_;
};

}  // namespace

bool has_turns(const Record& record) {
  const auto is_list = [&](const char* key) { return record.has(key) && record.object[key].is_array(); };
  return record.has("messages") || record.has("conversations") || is_list("conversation") || is_list("prompt") ||
         is_list("completion");
}

bool is_instruction(const Record& record) {
  return record.has("instruction") && (record.has("output") || record.has("response"));
}

Chat chat_of(const Record& record) { return ChatReader(record).read(); }

}  // namespace weft
