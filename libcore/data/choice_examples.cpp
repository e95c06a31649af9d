// Multiple-choice rows, encoded as lm-evaluation-harness encodes a context and each of its continuations.

#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "data/examples.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

constexpr const char* kChoiceRemedy = R"(write {"prompt": "...", "choices": ["...", "..."], "label": 0})";

int32_t characters_in(const std::string& text) {
  return static_cast<int32_t>(std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0U) != 0x80U; }));
}

int32_t stand_in_for_prompt(const ModelTokenizer& tokenizer) {
  const auto start = tokenizer.special_tokens().find("bos_token");
  const std::optional<int32_t> id =
      start != tokenizer.special_tokens().end() ? tokenizer.id_of(start->second) : std::nullopt;
  return id ? *id : tokenizer.end_of_answer();
}

/// By its text or, from 0, by its place.
int32_t right_choice(const Record& record) {
  const nlohmann::json& choices = record.object["choices"];
  if (!record.has("label")) refuse("{}: has no label, but {}; {}", record.place(), record.keys(), kChoiceRemedy);
  const nlohmann::json& label = record.object["label"];
  int64_t place = std::find(choices.begin(), choices.end(), label) - choices.begin();
  if (place == std::ssize(choices))
    place = (label.is_string() ? parse_count(label.get<std::string>()) : whole_number(label)).value_or(-1);
  if (place < 0 || place >= std::ssize(choices))
    refuse("{}: label = {} is none of the choices; use 0 to {}", record.place(), excerpt(label.dump()),
           choices.size() - 1);
  return static_cast<int32_t>(place);
}

}  // namespace

bool is_multiple_choice(const Record& record) {
  return record.has("choices") && !record.has("completion") && !record.has("messages") && !record.has("text") &&
         !is_pair(record);
}

Row ExampleEncoder::choice_row(const Record& record) {
  if (!limits_.takes_choices)
    refuse("{}: is a multiple-choice row, which is only for evaluation; name its file in data.eval", record.place());
  const std::string& prompt = record.text("prompt", kChoiceRemedy);
  const nlohmann::json& choices = record.object["choices"];
  if (!choices.is_array() || choices.size() < 2 ||
      !std::all_of(choices.begin(), choices.end(), [](const auto& own) { return own.is_string(); }))
    refuse("{}: choices must be a list of at least two texts; {}", record.place(), kChoiceRemedy);
  // Space at the prompt's end goes with the choice, as most tokenizers have it.
  const Ids asked = encode(std::string(trimmed(prompt, false)), record);
  Ids start = tokenizer_ != nullptr ? tokenizer_->opening() : Ids();
  if (start.empty() && asked.empty()) start.push_back(tokenizer_ != nullptr ? stand_in_for_prompt(*tokenizer_) : '\n');
  start.insert(start.end(), asked.begin(), asked.end());
  Row row;
  for (const nlohmann::json& choice : choices) {
    const auto& text = choice.get_ref<const std::string&>();
    const Ids whole = encode(prompt + text, record);
    if (text.empty() || whole.size() <= asked.size())
      refuse("{}: the choice {} adds no token to the prompt; put a space between the two", record.place(),
             excerpt(choice.dump()));
    Row own{start, Ids(start.size(), kNoTarget)};
    for (Ids* values : {&own.tokens, &own.targets})
      values->insert(values->end(), whole.begin() + std::ssize(asked), whole.end());
    append_packed(std::move(own), row);
    row.choice_lengths.push_back(characters_in(text));
  }
  row.answer = right_choice(record);
  return row;
}

}  // namespace weft
