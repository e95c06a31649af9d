#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/chat_rows.hpp"
#include "data/examples.hpp"
#include "data/fields.hpp"
#include "data/labels.hpp"

namespace weft {
namespace {

bool can_chat(const ModelTokenizer* tokenizer, const TextCoding& coding) {
  return tokenizer != nullptr && (coding.names_template() || !tokenizer->chat_templates().empty() ||
                                  tokenizer->id_of("<|im_start|>") || tokenizer->id_of("<|start_header_id|>"));
}

/// In quotes, as JSON writes them; or empty.
std::string first_arguments_as_text(const Chat& chat) {
  static const Json::json_pointer kPlace("/tool_calls/0/function/arguments");
  for (const Json& turn : chat.messages) {
    if (turn.contains(kPlace) && turn[kPlace].is_string()) return turn[kPlace].dump();
  }
  return "";
}

/// An encoder's refusal has no place of its own.
template <class Encode>
auto at_place_of(const Record& record, const Encode& encode) {
  try {
    return encode();
  } catch (const InputError& error) {
    refuse("{}: {}", record.place(), error.what());
  }
}

}  // namespace

bool is_dialogue(const Record& record, const Columns& columns) {
  return has_turns(record) || record.has("completion") ||
         ((record.has("prompt") || is_instruction(record)) && !record.has(columns.text));
}

bool is_document(const Record& record, const RowLimits& limits) {
  return !limits.task.facts().labels_rows && !limits.task.facts().compares_pairs && !limits.task.facts().has_source &&
         record.has(limits.columns.text) && !record.has("input_ids") && !is_dialogue(record, limits.columns);
}

ExampleEncoder::ExampleEncoder(const RowLimits& limits) : limits_(limits), tokenizer_(limits.coding->tokenizer()) {
  if (tokenizer_ != nullptr) encoder_.emplace(*tokenizer_);
}

Ids ExampleEncoder::encode(const std::string& text, const Record& record) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  if (!encoder_) return {bytes, bytes + text.size()};
  return tokenizer_->unframed(at_place_of(record, [&] { return encoder_->encode(text); }));
}

Framed ExampleEncoder::framed(const Ids& first, const Ids* second) const {
  if (tokenizer_ != nullptr) return tokenizer_->framed(first, second);
  Framed whole{first, Ids(first.size())};
  if (second != nullptr) whole.ids.insert(whole.ids.end(), second->begin(), second->end());
  whole.types.resize(whole.ids.size(), 1);
  return whole;
}

/// The two are encoded as one text, as the model will meet them. A token that spans both counts as the completion's.
Row ExampleEncoder::completion_row(const std::string& prompt, const std::string& completion, const Record& record) {
  const Ids own = encode(prompt + completion, record);
  Ids ids = tokenizer_ != nullptr ? tokenizer_->opening() : Ids();
  const Ids asked = encode(prompt, record);
  const auto given = std::ssize(ids) + (std::ranges::mismatch(own, asked).in1 - own.begin());
  ids.insert(ids.end(), own.begin(), own.end());
  if (tokenizer_ != nullptr && (std::ssize(ids) == given || ids.back() != tokenizer_->end_of_answer()))
    ids.push_back(tokenizer_->end_of_answer());
  Row row{ids, ids};
  std::fill_n(row.targets.begin(), given, kNoTarget);
  return row;
}

/// Transformers would leave such a part out too, so a model's own template only gets a notice.
void ExampleEncoder::check_is_written(const Chat& chat, const ChatFormat& format, const Record& record) {
  const auto check = [&](const char* key, const Json& value) {
    if (value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty()) || !unwritten_.empty())
      return;
    if (format.is_plain())
      refuse(
          "{}: {} cannot be written in plain ChatML or Llama 3; name a template that can in data.chat_template, or "
          "remove it",
          record.place(), key);
    if (!known_words_.insert(key).second) return;
    if (format.template_for({{"tools", chat.tools}}).source().find(key) == std::string::npos)
      unwritten_ =
          fmt::format("{}: the chat template has no place for {}, so the model does not see them", record.place(), key);
  };
  check("tools", chat.tools);
  for (const Json& turn : chat.messages) {
    for (const char* key : {"tool_calls", "reasoning_content", "reasoning", "thinking"}) {
      if (turn.contains(key)) check(key, turn[key]);
    }
  }
}

Row ExampleEncoder::chat_row(const Record& record) {
  Chat chat = chat_of(record);
  const ChatFormat& format = limits_.coding->chat();
  if (!chats_) chats_.emplace(format, *tokenizer_, encoder_.value());
  check_is_written(chat, format, record);
  const std::string arguments = first_arguments_as_text(chat);
  const EncodedChat& whole = last_chat_.emplace(at_place_of(record, [&] { return chats_->encode(std::move(chat)); }));
  if (unwritten_.empty() && !arguments.empty() && whole.text.find(arguments) != std::string::npos)
    unwritten_ =
        record.place() +
        ": a call's arguments are text, which this template quotes again, as in Transformers; give them as an object";
  Row row{whole.ids, whole.ids};
  for (size_t at = 0; at < whole.ids.size(); ++at) row.targets[at] = whole.is_target[at] ? whole.ids[at] : kNoTarget;
  return row;
}

Row ExampleEncoder::dialogue_row(const Record& record) {
  const bool is_alpaca = !has_turns(record) && !record.has("completion") && is_instruction(record);
  if (has_turns(record) || (is_alpaca && can_chat(tokenizer_, *limits_.coding))) return chat_row(record);
  if (is_alpaca) {
    const Json turns = chat_of(record).messages;
    std::string prompt;
    for (size_t i = 0; i + 1 < turns.size(); ++i) prompt += turns[i]["content"].get<std::string>() + "\n\n";
    return completion_row(prompt, turns.back()["content"].get<std::string>(), record);
  }
  check_completion_fields(record);
  const char* remedy = R"(write {"prompt": "...", "completion": "..."})";
  const std::string& prompt = record.text("prompt", remedy);
  return completion_row(prompt, record.text("completion", remedy), record);
}

Row ExampleEncoder::text_row(const Record& record, bool& was_cut) {
  const Columns& columns = limits_.columns;
  const bool classifies = limits_.task.facts().labels_rows;
  Ids first =
      encode(record.text(columns.text,
                         classifies ? "name the text's column in data.text_column"
                                    : "give input_ids, messages, or a prompt and a completion, or name the text's "
                                      "column in data.text_column"),
             record);
  const bool is_pair = classifies && (columns.pair != Columns().pair || record.has(columns.pair));
  Ids second =
      is_pair ? encode(record.text(columns.pair, "name the second text's column in data.pair_column"), record) : Ids();
  // The longer text loses tokens first, and the special ones stay.
  const Ids none;
  const size_t room = std::max<int64_t>(0, limits_.seq_len - std::ssize(framed(none, is_pair ? &none : nullptr).ids));
  if (classifies && first.size() + second.size() > room) {
    was_cut = true;
    Ids& shorter = first.size() > second.size() ? second : first;
    Ids& longer = &shorter == &first ? second : first;
    const auto keep = [&](Ids& ids, size_t count) {
      if (tokenizer_ != nullptr && tokenizer_->truncates_left())
        std::shift_left(ids.begin(), ids.end(), static_cast<int64_t>(ids.size() - count));
      ids.resize(count);
    };
    keep(shorter, std::min(shorter.size(), room / 2));
    keep(longer, room - shorter.size());
  }
  Framed whole = framed(first, is_pair ? &second : nullptr);
  if (limits_.task.token_types < 2) whole.types.clear();
  Row row{whole.ids, {}, whole.types};
  if (classifies && row.tokens.empty()) refuse("{}: the row has no tokens to classify; remove it", record.place());
  limits_.task.objective->set_targets(row, {.label = classifies ? label_of(record, limits_) : kNoTarget});
  return row;
}

Row ExampleEncoder::source_row(const Record& record) {
  check_dialogue_fields(record);
  check_completion_fields(record);
  const char* remedy =
      "give a prompt and a completion, or name the columns of the source and the target in "
      "data.text_column and data.pair_column";
  const Columns& columns = limits_.columns;
  const auto ids_of = [&](const std::string& named, const char* usual) {
    return framed(encode(record.text(record.has(named) || !record.has(usual) ? named : usual, remedy), record)).ids;
  };
  Ids source = ids_of(columns.text, "prompt");
  if (source.empty()) refuse("{}: the row's source has no tokens; remove the row", record.place());
  return limits_.task.row_of_source(std::move(source),
                                    row_has_weight(record) ? ids_of(columns.pair, "completion") : Ids());
}

Row ExampleEncoder::single_row(const Record& record, bool& was_cut) {
  if (limits_.task.facts().has_source) return source_row(record);
  if (is_pair(record) && !limits_.task.facts().labels_rows && !record.has("messages") && !record.has("completion") &&
      !record.has(limits_.columns.text))
    refuse(
        "{}: has a chosen and a rejected answer, which only train.objective = dpo takes; give such rows a job of their "
        "own",
        record.place());
  const bool is_answered = is_dialogue(record, limits_.columns) && !limits_.task.facts().labels_rows;
  if (is_answered && !limits_.task.facts().writes_text)
    refuse("{}: is a row for a model that writes text, and this one does not; give text", record.place());
  (is_answered ? check_dialogue_fields : check_text_fields)(record);
  last_chat_.reset();
  Row row = is_answered ? dialogue_row(record) : text_row(record, was_cut);
  if (is_answered && !row_has_weight(record)) {
    std::ranges::fill(row.targets, kNoTarget);
    if (last_chat_) last_chat_->targets.clear();
  }
  return row;
}

Row ExampleEncoder::row(const Record& record, bool& was_cut) {
  const Objective::Facts& objective = limits_.task.facts();
  Row row = objective.writes_text && is_multiple_choice(record)
                ? choice_row(record)
                : (objective.compares_pairs ? pair_row(record) : single_row(record, was_cut));
  if (!row.segments.empty()) last_chat_.reset();
  for (const Ids* ids : {&row.tokens, &row.source, &row.targets}) {
    if (ids->empty() || std::ranges::max(*ids) < limits_.vocabulary || (ids == &row.targets && !objective.has_source))
      continue;
    refuse("{}: has token {}, outside the model's vocabulary, 0 to {}; use this model's tokenizer", record.place(),
           std::ranges::max(*ids), limits_.vocabulary - 1);
  }
  return row;
}

}  // namespace weft
