// Rows of a prompt, a chosen answer and a rejected one. Without a prompt, that is what the two answers start with
// alike.

#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "data/fields.hpp"

namespace weft {
namespace {

constexpr std::array kSides{"chosen", "rejected"};

/// Its answers may be of unequal length, so the shorter keeps at least one item of its own.
template <class List>
size_t shared_start(const List& chosen, const List& rejected) {
  const auto shared = static_cast<size_t>(
      std::mismatch(chosen.begin(), chosen.end(), rejected.begin(), rejected.end()).first - chosen.begin());
  return std::min(shared, std::max<size_t>(1, std::min(chosen.size(), rejected.size())) - 1);
}

/// TRL stores them under the longer name.
std::string ids_key(const Record& record, const std::string& part) {
  return record.has(part + "_input_ids") ? part + "_input_ids" : part + "_ids";
}

Ids ids_at(const Record& record, const std::string& part, int64_t vocabulary) {
  const std::string key = ids_key(record, part);
  if (!record.has(key) || !record.object[key].is_array())
    refuse("{}: {} must be a list of whole numbers, such as [1, 2, 3]", record.place(), key);
  Ids ids;
  for (const nlohmann::json& item : record.object[key]) {
    if (!whole_number(item))
      refuse("{}: {}[{}] = {} must be a whole number", record.place(), key, ids.size(), excerpt(item.dump()));
    const int64_t id = whole_number(item).value_or(-1);
    if (id < 0 || id >= vocabulary)
      refuse("{}: {}[{}] = {} is outside the model's vocabulary, 0 to {}; tokenize with this model's tokenizer",
             record.place(), key, ids.size(), excerpt(item.dump()), vocabulary - 1);
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

std::array<Row, 2> pair_of_ids(const Record& record, int64_t vocabulary) {
  const std::array answers{ids_at(record, kSides[0], vocabulary), ids_at(record, kSides[1], vocabulary)};
  const bool has_prompt = record.has(ids_key(record, "prompt"));
  if (!has_prompt && record.has("prompt"))
    refuse("{}: the answers are ids, but the prompt is not; give prompt_ids", record.place());
  const Ids prompt = has_prompt ? ids_at(record, "prompt", vocabulary) : Ids();
  std::array<Row, 2> rows;
  for (size_t side = 0; side < rows.size(); ++side) {
    Row& row = rows.at(side);
    row.tokens = prompt;
    row.tokens.insert(row.tokens.end(), answers.at(side).begin(), answers.at(side).end());
    row.targets = row.tokens;
    std::fill_n(row.targets.begin(), has_prompt ? prompt.size() : shared_start(answers[0], answers[1]), kNoTarget);
  }
  return rows;
}

/// Another column's text would be left out, and the answers would be learned without their question.
void check_prompt_is_not_elsewhere(const Record& record) {
  for (const char* key : {"question", "instruction", "input", "query", "context", "conversations"}) {
    if (!record.has("prompt") && record.has(key))
      refuse("{}: has {} but no prompt; rename it to prompt, or remove it if both answers start with it",
             record.place(), key);
  }
}

Json turns_of(const Json& value, const char* role) {
  if (value.is_array()) return value;
  return Json::array({value.is_object() ? value : Json{{"role", role}, {"content", value}}});
}

bool starts_with_answer(const Json& turns) {
  const Json role =
      !turns.empty() && turns[0].is_object() ? turns[0].value("role", turns[0].value("from", Json())) : Json();
  return role == "assistant" || role == "gpt";
}

}  // namespace

bool is_pair_of_ids(const Record& record) { return record.has(ids_key(record, kSides[0])); }

bool is_pair(const Record& record) {
  return is_pair_of_ids(record) || (record.has(kSides[0]) && record.has(kSides[1]));
}

std::array<Row, 2> ExampleEncoder::pair_of_texts(const Record& record) {
  check_completion_fields(record);
  const char* remedy = "give the prompt and both answers as texts, or as lists of turns";
  const std::string& chosen = record.text(kSides[0], remedy);
  const std::string& rejected = record.text(kSides[1], remedy);
  if (record.has("prompt")) {
    const std::string& prompt = record.text("prompt", remedy);
    return {completion_row(prompt, chosen, record), completion_row(prompt, rejected, record)};
  }
  // Tokens are compared, and not letters, so that the prompt cannot end inside one.
  std::array rows{completion_row("", chosen, record), completion_row("", rejected, record)};
  const size_t shared = shared_start(rows[0].tokens, rows[1].tokens);
  for (Row& row : rows) std::fill_n(row.targets.begin(), shared, kNoTarget);
  return rows;
}

/// Each side becomes a row of TRL's, with a prompt and a completion of turns. Answers may repeat the prompt's turns.
std::array<Row, 2> ExampleEncoder::pair_of_chats(const Record& record) {
  const Json given = record.source.empty() ? Json(record.object) : Json::parse(record.source);
  const std::array answers{turns_of(given[kSides[0]], "assistant"), turns_of(given[kSides[1]], "assistant")};
  const auto shared = static_cast<int64_t>(shared_start(answers[0], answers[1]));
  const bool repeats_prompt = shared > 0 && !starts_with_answer(answers[0]);
  if (!repeats_prompt && !record.has("prompt"))
    refuse("{}: the answers do not start with the same prompt; make them so, or give it as prompt", record.place());
  Json prompt = record.has("prompt") && (!repeats_prompt || given["prompt"].is_array())
                    ? turns_of(given["prompt"], "user")
                    : Json::array();
  if (repeats_prompt && std::ranges::search(answers[0], prompt).begin() != answers[0].end()) prompt.clear();
  prompt.insert(prompt.end(), answers[0].begin(), answers[0].begin() + shared);
  std::array<Row, 2> rows;
  for (size_t side = 0; side < rows.size(); ++side) {
    Json own{{"prompt", prompt}, {"completion", Json(answers.at(side).begin() + shared, answers.at(side).end())}};
    for (const char* key : {"system", "system_prompt", "tools", "functions", "documents", "chat_template_kwargs"}) {
      if (record.has(key)) own[key] = given[key];
    }
    const std::string source = own.dump();
    rows.at(side) = chat_row({record.file, record.line, nlohmann::json(own), source});
  }
  return rows;
}

Row ExampleEncoder::pair_row(const Record& record) {
  if (!is_pair(record))
    refuse(
        "{}: DPO needs chosen and rejected, or chosen_ids and rejected_ids, but the row has {}; rename them, or change "
        "train.objective",
        record.place(), record.keys());
  if (!row_has_weight(record)) refuse("{}: the pair has a weight of 0; remove the row", record.place());
  check_has_no_media(record);
  const auto is_turns = [&](const char* key) { return record.has(key) && record.object[key].is_structured(); };
  const bool is_chat = is_turns("prompt") || std::ranges::any_of(kSides, is_turns);
  if (!is_pair_of_ids(record) && (!is_chat || !record.object[kSides[0]].is_array()))
    check_prompt_is_not_elsewhere(record);
  const std::array sides = is_pair_of_ids(record) ? pair_of_ids(record, limits_.vocabulary)
                                                  : (is_chat ? pair_of_chats(record) : pair_of_texts(record));
  Row row;
  for (size_t side = 0; side < sides.size(); ++side) {
    const Ids& targets = sides.at(side).targets;
    if (std::ranges::count(targets, kNoTarget) == std::ssize(targets))
      refuse("{}: the {} answer is empty; remove the row", record.place(), kSides.at(side));
    append_packed(sides.at(side), row);
  }
  return row;
}

}  // namespace weft
