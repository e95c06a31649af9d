#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "data/fields.hpp"
#include "data/labels.hpp"

namespace weft {
namespace {

ChatMessage message_of(const Record& row, const nlohmann::json& item) {
  const Record message{row.file, row.line, item.is_object() ? item : nlohmann::json::object()};
  const char* remedy = R"(write each message as {"role": "user", "content": "..."})";
  const std::string& role = message.text("role", remedy);
  if (role != "system" && role != "user" && role != "assistant")
    refuse("{}: the role {} is not supported; use system, user or assistant", row.place(), excerpt(role));
  const bool is_target = turn_is_target(message, role);
  return {role, message.text("content", remedy), is_target};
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
  return record.has("messages") || record.has("completion") || (record.has("prompt") && !record.has(columns.text));
}

bool is_document(const Record& record, const RowLimits& limits) {
  return !limits.task.facts().labels_rows && record.has(limits.columns.text) && !record.has("input_ids") &&
         !record.has("messages") && !record.has("completion");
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
Row ExampleEncoder::completion_row(const Record& record) {
  const char* remedy = R"(write {"prompt": "...", "completion": "..."})";
  const std::string& prompt = record.text("prompt", remedy);
  const Ids own = encode(prompt + record.text("completion", remedy), record);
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

Row ExampleEncoder::chat_row(const Record& record) {
  if (!record.object["messages"].is_array()) refuse("{}: messages must be a list", record.place());
  std::vector<ChatMessage> messages;
  for (const nlohmann::json& item : record.object["messages"]) messages.push_back(message_of(record, item));
  const ChatFormat& format = limits_.coding->chat();
  has_met_chat_ = true;
  const Conversation whole = at_place_of(record, [&] { return format.encode(encoder_.value(), std::move(messages)); });
  Row row{whole.ids, whole.ids};
  for (size_t at = 0; at < whole.ids.size(); ++at) row.targets[at] = whole.is_answer[at] ? whole.ids[at] : kNoTarget;
  return row;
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

Row ExampleEncoder::row(const Record& record, bool& was_cut) {
  const bool is_answered = is_dialogue(record, limits_.columns) && !limits_.task.facts().labels_rows;
  if (is_answered && !limits_.task.facts().writes_text)
    refuse("{}: is a row for a model that writes text, and this one does not; give text", record.place());
  (is_answered ? check_dialogue_fields : check_text_fields)(record);
  Row row =
      !is_answered ? text_row(record, was_cut) : (record.has("messages") ? chat_row(record) : completion_row(record));
  if (is_answered && !row_has_weight(record)) std::ranges::fill(row.targets, kNoTarget);
  if (const auto highest = std::ranges::max_element(row.tokens);
      highest != row.tokens.end() && *highest >= limits_.vocabulary) {
    refuse("{}: has token {}, outside the model's vocabulary, 0 to {}; use this model's tokenizer", record.place(),
           *highest, limits_.vocabulary - 1);
  }
  return row;
}

}  // namespace weft
