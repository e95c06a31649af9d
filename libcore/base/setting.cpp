#include "base/setting.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace weft {

SettingValue scalar_of(const nlohmann::json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (const std::optional<int64_t> whole = whole_number(value)) return *whole;
  return value.is_number() ? SettingValue(value.get<double>()) : SettingValue();
}

int64_t Setting::integer(int64_t least, int64_t most) const {
  std::optional<int64_t> whole;
  if (const auto* exact = std::get_if<int64_t>(&value)) whole = *exact;
  if (const auto* real = std::get_if<double>(&value)) whole = whole_number(nlohmann::json(*real));
  if (!whole || *whole < least || *whole > most)
    reject(fmt::format("must be a whole number from {} to {}", least, with_commas(most)));
  return whole.value();
}

double Setting::number(double least, double most) const {
  double found = NAN;
  if (const auto* whole = std::get_if<int64_t>(&value)) found = static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&value)) found = *real;
  if (!(found >= least && found <= most)) reject(fmt::format("must be a number from {} to {}", least, most));
  return found;
}

bool Setting::flag() const {
  if (!std::holds_alternative<bool>(value)) reject("must be true or false");
  return std::get<bool>(value);
}

std::string Setting::text() const {
  if (!std::holds_alternative<std::string>(value)) reject("must be text in quotes");
  return std::get<std::string>(value);
}

}  // namespace weft
