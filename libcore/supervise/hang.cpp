#include "supervise/hang.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/text.hpp"

namespace weft {
namespace {

constexpr size_t kMostPeers = 64;
constexpr size_t kMostItems = 12;

/// "ranks 0-3, 6", for ascending ranks.
std::string ranks_text(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  size_t first = 0;
  for (; first < ranks.size() && runs.size() < kMostItems; ++first) {
    const int start = ranks[first];
    while (first + 1 < ranks.size() && ranks[first + 1] == ranks[first] + 1) ++first;
    runs.push_back(start == ranks[first] ? std::to_string(start) : fmt::format("{}-{}", start, ranks[first]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ") +
         (first < ranks.size()
              ? fmt::format(" and {} more", with_commas(std::ssize(ranks) - static_cast<int64_t>(first)))
              : "");
}

}  // namespace

std::string to_text(const RankReport& report) {
  const Progress::Report& doing = report.doing;
  const bool names_peers = doing.peers.size() <= kMostPeers;
  return fmt::format("{}{}\n{} {} {} {}\n", doing.text,
                     names_peers ? "" : fmt::format(", in a group of {}", doing.peers.size()), report.serial,
                     report.still_seconds, doing.awaits_ranks ? 1 : 0, names_peers ? join(doing.peers, " ") : "");
}

std::optional<RankReport> parse_report(const std::string& text) {
  RankReport report;
  std::istringstream in(text);
  if (!std::getline(in, report.doing.text) ||
      !(in >> report.serial >> report.still_seconds >> report.doing.awaits_ranks))
    return std::nullopt;
  for (int peer = 0; in >> peer;) report.doing.peers.push_back(peer);
  return report;
}

std::string describe_ranks(const std::vector<int>& ranks, const std::string& doing, const std::vector<int>& awaited) {
  return fmt::format("{} {} {}{}", ranks_text(ranks), ranks.size() == 1 ? "is" : "are", doing,
                     awaited.empty() ? "" : ", for " + ranks_text(awaited));
}

std::optional<Hang> hang_in(const std::vector<std::optional<RankReport>>& reports,
                            const std::vector<std::string>& hosts, double timeout) {
  struct Crowd {
    std::vector<int> ranks;
    std::set<int> peers;
  };
  std::vector<int> silent;
  std::map<std::string, Crowd> crowds;
  bool may_get_on = false;
  std::set<std::string> silent_hosts;
  for (int rank = 0; rank < count_of(reports); ++rank) {
    const std::optional<RankReport>& own = reports[rank];
    if (!own) {
      silent.push_back(rank);
      silent_hosts.insert(hosts.at(rank));
      continue;
    }
    may_get_on = may_get_on || !own->doing.awaits_ranks || own->still_seconds < timeout;
    Crowd& crowd = crowds[own->doing.text];
    crowd.ranks.push_back(rank);
    crowd.peers.insert(own->doing.peers.begin(), own->doing.peers.end());
  }
  if (silent.empty() && may_get_on) return std::nullopt;

  std::vector<std::string> parts;
  if (!silent.empty()) {
    const std::string named = excerpt(join(silent_hosts, ", "));
    parts.push_back(
        describe_ranks(silent, fmt::format("not answering: stopped, or on a node that is down ({})", named), {}));
  }
  for (const auto& [doing, crowd] : crowds) {
    std::vector<int> awaited;
    std::ranges::set_difference(crowd.peers, crowd.ranks, std::back_inserter(awaited));
    if (parts.size() < kMostItems) parts.push_back(describe_ranks(crowd.ranks, doing, awaited));
  }
  // If most hosts seem silent, the fault is more likely with the one that looks.
  if (2 * silent_hosts.size() > std::set(hosts.begin(), hosts.end()).size() + 1) silent_hosts.clear();
  return Hang{join(parts, "; "), {silent_hosts.begin(), silent_hosts.end()}};
}

}  // namespace weft
