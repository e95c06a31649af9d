#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/split.hpp>
#include <cmath>
#include <numeric>

#include "base/encoding.hpp"

namespace weft {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  boost::split(pieces, text, [&](char letter) { return separators.find(letter) != std::string_view::npos; });
  return pieces;
}

std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates) {
  name = name.substr(0, 200);
  // The last part weighs more, so that a key in the wrong section finds its own.
  const auto distance = [&](const std::string& candidate) {
    return edit_distance(name, candidate) + 3 * edit_distance(last_part(name), last_part(candidate));
  };
  return candidates.empty() ? "" : *std::ranges::min_element(candidates, {}, distance);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string shown;
  for (const char letter : replace_invalid_utf8(text.substr(0, kLongest))) {
    const auto byte = static_cast<unsigned char>(letter);
    shown += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, letter);
  }
  return text.size() > kLongest ? shown + "..." : shown;
}

std::string with_commas(int64_t count) {
  const auto bits = static_cast<uint64_t>(count);  // fmt groups only unsigned numbers
  return fmt::format("{}{}", count < 0 ? "-" : "", fmt::group_digits(count < 0 ? -bits : bits));
}

std::string counted(int64_t count, std::string_view noun) {
  const std::string_view plural = noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : plural);
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::vector<int64_t> divisors_of(int64_t value) {
  std::vector<int64_t> divisors;
  for (int64_t low = 1; low * low <= value; ++low) {
    if (value % low != 0) continue;
    divisors.push_back(low);
    if (low * low != value) divisors.push_back(value / low);
  }
  std::ranges::sort(divisors);
  return divisors;
}

}  // namespace weft
