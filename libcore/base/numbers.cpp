#include "base/numbers.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.hpp"

namespace weft {
namespace {

template <class Number>
std::optional<Number> parse_whole_text(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace

std::string lower_case(std::string word) {
  boost::to_lower(word, std::locale::classic());
  return word;
}

std::optional<double> parse_number(std::string text) {
  const std::optional<double> number = parse_whole_text<double>(std::move(text));
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<int64_t> parse_count(std::string text) {
  if (const auto exact = parse_whole_text<int64_t>(text)) return exact;
  const std::optional<double> number = parse_number(std::move(text));
  if (!number || *number != std::floor(*number)) return std::nullopt;
  return static_cast<int64_t>(std::clamp(*number, -9.1e18, 9.1e18));
}

std::optional<int64_t> parse_bytes(const std::string& text) {
  std::string number = lower_case(text);
  std::erase(number, ' ');
  const size_t digits = number.find_last_of("0123456789.") + 1;
  const std::string unit = number.substr(digits);
  double scale = unit.empty() || unit == "b" ? 1 : 0;
  for (int power = 1; const std::string prefix : {"k", "m", "g", "t"}) {
    if (unit == prefix || unit == prefix + "i" || unit == prefix + "ib") scale = std::pow(1024, power);
    if (unit == prefix + "b") scale = std::pow(1000, power);
    ++power;
  }
  const double bytes = std::round(parse_number(number.substr(0, digits)).value_or(0) * scale);
  return bytes >= 1 ? std::optional(static_cast<int64_t>(std::min(bytes, 0x1p60))) : std::nullopt;
}

std::optional<double> parse_duration(const std::string& text) {
  std::string left = lower_case(text);
  std::erase_if(left, [](unsigned char letter) { return std::isspace(letter) != 0; });
  if (const std::optional<double> bare = parse_number(left)) return *bare >= 0 ? bare : std::nullopt;
  std::vector<std::pair<std::string, double>> terms;
  if (left.find_first_of(":-") != std::string::npos) {
    const std::vector<std::string> halves = split(left, "-");
    const std::vector<std::string> clock = split(halves.back(), ":");
    if (halves.size() > 2 || clock.size() > 3) return std::nullopt;
    if (halves.size() == 2) terms.emplace_back(halves.front(), 86400);
    for (double unit = halves.size() == 2 || clock.size() == 3 ? 3600 : 60; const std::string& part : clock)
      terms.emplace_back(part, std::exchange(unit, unit / 60));
  } else {
    const std::map<std::string, double> units{{"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    while (!left.empty()) {
      const size_t digits = std::min(left.find_first_not_of("0123456789."), left.size());
      const size_t end = std::min(left.find_first_of("0123456789.", digits), left.size());
      const auto unit = units.find(left.substr(digits, end - digits));
      if (unit == units.end()) return std::nullopt;
      terms.emplace_back(left.substr(0, digits), unit->second);
      left.erase(0, end);
    }
  }
  double seconds = 0;
  for (const auto& [number, unit] : terms) seconds += parse_number(number).value_or(NAN) * unit;
  return !terms.empty() && std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

std::optional<std::chrono::year_month_day> parse_date(const std::string& text) {
  std::tm found{};
  if (strptime(text.c_str(), "%Y-%m-%d", &found) != text.c_str() + text.size()) return std::nullopt;
  const auto date = std::chrono::year(found.tm_year + 1900) / (found.tm_mon + 1) / found.tm_mday;
  return date.ok() ? std::optional(date) : std::nullopt;
}

std::string todays_date() { return fmt::format("{:%Y-%m-%d}", fmt::localtime(std::time(nullptr))); }

}  // namespace weft
