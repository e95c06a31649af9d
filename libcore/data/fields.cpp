#include "data/fields.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

/// A table's export gives every row every field, and leaves those that it does not use empty.
bool is_given(const Record& record, const char* key) {
  if (!record.has(key)) return false;
  const nlohmann::json& value = record.object[key];
  return value.is_string() ? !value.get_ref<const std::string&>().empty() && value != "[]" : !value.empty();
}

void refuse_fields(const Record& record, std::initializer_list<const char*> keys, const char* complaint) {
  for (const char* key : keys) {
    if (is_given(record, key)) refuse("{}: {} {}", record.place(), key, complaint);
  }
}

/// As JSON or a table writes it.
std::optional<bool> truth_of(const nlohmann::json& value) {
  const std::string text = lower_case(value.is_string() ? value.get<std::string>() : value.dump());
  if (text == "true" || parse_number(text) == 1.0) return true;
  return text == "false" || parse_number(text) == 0.0 ? std::optional(false) : std::nullopt;
}

std::optional<bool> switch_at(const Record& record, const char* key) {
  if (!is_given(record, key)) return std::nullopt;
  if (const std::optional<bool> truth = truth_of(record.object[key])) return truth;
  refuse("{}: {} = {} must be 0 or 1, since every target counts alike; for more weight, use data.weights",
         record.place(), key, excerpt(record.object[key].dump()));
}

void check_is_wanted(const Record& record) {
  for (const char* key : {"label", "kto_tag"}) {
    if (!is_given(record, key)) continue;
    const nlohmann::json& value = record.object[key];
    if (truth_of(value) == false || value == -1 || value == "-1")
      refuse("{}: {} = {} marks an answer that is not wanted, which training would teach; remove such rows",
             record.place(), key, excerpt(value.dump()));
  }
}

void check_has_no_token_fields(const Record& record) {
  const char* complaint = "needs input_ids beside it, whose tokens it describes; give those, or remove it";
  for (const char* key : kTargetMaskKeys) refuse_fields(record, {key}, complaint);
  refuse_fields(record, {"position_ids", "seq_lengths"}, complaint);
}

}  // namespace

void check_has_no_media(const Record& record) {
  refuse_fields(record, {"images", "videos", "audios", "pixel_values", "inputs_embeds", "decoder_input_ids"},
                "is an input that this model does not take; remove it");
}

void check_id_fields(const Record& record) {
  check_has_no_media(record);
  refuse_fields(record, {"shift_labels", "loss_weights", "loss_scale"},
                "is not supported; give labels that line up with input_ids, with -100 for no target");
  if (!record.has("position_ids") && !record.has("seq_lengths"))
    refuse_fields(record, {"cu_seqlens", "cu_seq_lens_q", "seq_idx", "segment_lengths"},
                  "is not supported; mark a packed row's parts with position_ids");
}

void check_text_fields(const Record& record) {
  check_has_no_token_fields(record);
  for (const char* key : {"sample_weight", "loss_weight"}) {
    if (switch_at(record, key) == false) refuse("{}: {} is 0; remove the row", record.place(), key);
  }
}

void check_dialogue_fields(const Record& record) {
  check_has_no_token_fields(record);
  check_has_no_media(record);
  check_is_wanted(record);
  if (record.has("messages"))
    refuse_fields(record, {"completion"}, "beside messages is ambiguous; make it the last turn, or remove one");
}

void check_completion_fields(const Record& record) {
  refuse_fields(
      record, {"tools", "functions", "chat_template_kwargs", "system"},
      "is for a chat template, which a prompt of text does not go through; give the prompt as a list of turns");
}

bool row_has_weight(const Record& record) {
  return std::ranges::all_of(std::array{"weight", "sample_weight", "loss_weight"},
                             [&](const char* key) { return switch_at(record, key).value_or(true); });
}

bool turn_is_target(const Record& turn, const std::string& role) {
  refuse_fields(turn, {"train_detail", "training_detail"}, "is not supported; give rows of ids with labels");
  bool is_target = role == "assistant";
  for (const std::string key : {"weight", "train", "training", "loss", "masked"}) {
    const std::optional<bool> flag = switch_at(turn, key.c_str());
    if (!flag) continue;
    const bool asks = *flag != (key == "masked");
    if (asks && role != "assistant")
      refuse("{}: {} = {} asks for a loss on a turn of the {}, but only the assistant's have one; remove it",
             turn.place(), key, turn.object[key].dump(), role);
    is_target = is_target && asks;
  }
  return is_target;
}

}  // namespace weft
