// What the ranks' reports of themselves say of a job that seems to stand still.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/progress.hpp"

namespace weft {

struct RankReport {
  uint64_t serial = 0;  ///< which grows as long as the rank's process runs
  double still_seconds = 0;
  Progress::Report doing = {};
};

std::string to_text(const RankReport& report);
std::optional<RankReport> parse_report(const std::string& text);

struct Hang {
  std::string state;
  std::vector<std::string> hosts = {};  ///< that seem to be at fault
};

/// From the reports by rank, with none for a rank that no longer makes any. The job has hung if there is such a rank,
/// or if all have waited for one another for `timeout`.
std::optional<Hang> hang_in(const std::vector<std::optional<RankReport>>& reports,
                            const std::vector<std::string>& hosts, double timeout);

/// "rank 3 is waiting in ..., for ranks 0-2".
std::string describe_ranks(const std::vector<int>& ranks, const std::string& doing, const std::vector<int>& awaited);

}  // namespace weft
