// The checks of a value's kind and range, for every format of settings.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>

#include "base/json.hpp"

namespace weft {

/// Nothing stands for a list, a table or any other kind of value.
using SettingValue = std::variant<std::monostate, bool, int64_t, double, std::string>;

SettingValue scalar_of(const nlohmann::json& value);

struct Setting {
  SettingValue value;
  /// Throws, with the place and the key before a complaint such as "must be true or false".
  std::function<void(const std::string&)> reject;

  /// However it is spelled: 3, 3.0 or 3e0.
  [[nodiscard]] int64_t integer(int64_t least, int64_t most) const;
  [[nodiscard]] double number(double least, double most) const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::string text() const;
};

}  // namespace weft
