#include <algorithm>
#include <charconv>

#include "base/setting.hpp"
#include "base/text.hpp"
#include "model/layer_type.hpp"

namespace weft {
namespace {

Setting setting_of(const LayerArguments& arguments, const std::string& key, const LayerArguments::Entry& entry) {
  const auto scalar = []<class Value>(const Value& value) -> SettingValue {
    if constexpr (std::is_constructible_v<SettingValue, Value>) return value;
    return {};
  };
  return {std::visit(scalar, entry.value), std::bind_front(&LayerArguments::reject, &arguments, key)};
}

}  // namespace

std::string LayerArguments::place(const std::string& key) const {
  return fmt::format("{}:{}", table_->file,
                     table_->entries.contains(key) ? table_->entries.at(key).line : table_->line);
}

void LayerArguments::reject(const std::string& key, const std::string& complaint) const {
  throw LayerFileError(fmt::format("{}: {} {}", place(key), excerpt(key), complaint));
}

void LayerArguments::reject_unasked() const {
  for (const auto& [key, entry] : table_->entries) {
    if (asked_.contains(key)) continue;
    reject(key, asked_.empty()
                    ? "is not a key here; remove it"
                    : "is not a key here; the nearest is " + nearest_name(key, {asked_.begin(), asked_.end()}));
  }
}

const LayerArguments::Entry* LayerArguments::find(const std::string& key, bool is_required) {
  asked_.insert(key);
  if (table_->entries.contains(key)) return &table_->entries.at(key);
  if (is_required) reject(key, "is missing; add it");
  return nullptr;
}

bool LayerArguments::has(const std::string& key) { return find(key, false) != nullptr; }

int64_t LayerArguments::evaluate(const std::string& key, const std::string& text) const {
  constexpr size_t kLongest = 200;
  if (text.size() > kLongest) reject(key, fmt::format("is over {} characters; name its parts under [sizes]", kLongest));
  std::string compact = text;
  std::erase(compact, ' ');
  int64_t value = 1;
  size_t at = 0;
  for (const std::string& term : split(compact, "*/")) {
    int64_t operand = 0;
    const auto [end, error] = std::from_chars(term.data(), term.data() + term.size(), operand);
    if (error != std::errc() || end != term.data() + term.size()) {
      const std::vector<std::string> names = transformed(*sizes_, &Sizes::value_type::first);
      if (!sizes_->contains(term))
        reject(key,
               fmt::format("names no size \"{}\"; {}", excerpt(term),
                           names.empty() ? "declare it under [sizes]" : "the nearest is " + nearest_name(term, names)));
      operand = sizes_->at(term);
    }
    const bool divides = at > 0 && compact[at - 1] == '/';
    if (divides && (operand <= 0 || value % operand != 0))
      reject(key, fmt::format("divides {} by {}, which is not a whole number; change one", value, operand));
    if (__builtin_mul_overflow(divides ? 1 : operand, divides ? value / operand : value, &value))
      reject(key, "is too large; lower it");
    at += term.size() + 1;
  }
  return value;
}

int64_t LayerArguments::integer(const std::string& key, std::optional<int64_t> fallback, int64_t least, int64_t most) {
  const Entry* entry = find(key, !fallback);
  if (entry == nullptr) return *fallback;
  Setting setting = setting_of(*this, key, *entry);
  if (const auto* written = std::get_if<std::string>(&entry->value)) setting.value = evaluate(key, *written);
  return setting.integer(least, most);
}

double LayerArguments::number(const std::string& key, std::optional<double> fallback, double least, double most) {
  const Entry* entry = find(key, !fallback);
  return entry != nullptr ? setting_of(*this, key, *entry).number(least, most) : *fallback;
}

bool LayerArguments::flag(const std::string& key, bool fallback) {
  const Entry* entry = find(key, false);
  return entry != nullptr ? setting_of(*this, key, *entry).flag() : fallback;
}

std::string LayerArguments::text(const std::string& key, std::optional<std::string> fallback) {
  const Entry* entry = find(key, !fallback);
  return entry != nullptr ? setting_of(*this, key, *entry).text() : *fallback;
}

size_t LayerArguments::choice(const std::string& key, const std::vector<std::string>& choices) {
  const std::string word = text(key, choices.front());
  const auto found = std::ranges::find(choices, word);
  if (found == choices.end())
    reject(key, fmt::format("= \"{}\" is not available; use {}", excerpt(word), alternatives(choices)));
  return found - choices.begin();
}

std::optional<std::string> LayerArguments::table(const std::string& key) {
  const Entry* entry = find(key, false);
  if (entry == nullptr) return std::nullopt;
  if (const auto* json = std::get_if<InlineTable>(&entry->value)) return json->json;
  if (!std::holds_alternative<bool>(entry->value)) reject(key, "must be true, false or a table in braces");
  return std::get<bool>(entry->value) ? std::optional<std::string>("{}") : std::nullopt;
}

ValueId LayerCall::features(const LayerBuilder& b) const {
  if (inputs.size() != 1) refuse("takes one input, and has {}; join them with an add or a concat first", inputs.size());
  const TensorType type = b.type(inputs[0]);
  if (type.dtype == DType::kI32) refuse("is given the batch's ids; start the model with an embedding");
  if (b.is_given(inputs[0])) refuse("is given the batch's images; start the model with a convolution, or with patches");
  return inputs[0];
}

ValueId LayerCall::tokens(const LayerBuilder& b) const {
  const TensorType type = b.type(features(b));
  if (type.rank() != 3)
    refuse("needs an input of [batch, seq, width], but gets {}{}", to_string(type.shape),
           model.task.reads_images() ? "; put a mean_pool before it" : "");
  return inputs[0];
}

}  // namespace weft
