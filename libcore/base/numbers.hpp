// Numbers and sizes as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace weft {

/// 12, 10_000, 1e4 or 3e-4.
std::optional<double> parse_number(std::string text);
std::optional<int64_t> parse_count(std::string text);
/// A size such as 70GiB, 1.5 TB or 4096. KB, MB, GB and TB are powers of 1000; K, M, G and T of 1024, as in Slurm.
std::optional<int64_t> parse_bytes(const std::string& text);

/// Seconds, from 90, 90s, 45m, 1h30m or 2d, or as Slurm writes them: 10:00, 1:30:00 or 2-12:00:00.
std::optional<double> parse_duration(const std::string& text);

std::string lower_case(std::string word);

/// As 2026-01-31.
std::optional<std::chrono::year_month_day> parse_date(const std::string& text);
/// In that form, by the local time.
std::string todays_date();

}  // namespace weft
