#include "supervise/stragglers.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "base/tensor_type.hpp"

namespace weft {
namespace {

/// Of the sorted times but for one that is `own`. Of two middle ones it takes the faster.
double median_without(const std::vector<double>& sorted, double own) {
  const size_t middle = (sorted.size() - 2) / 2;
  return sorted[sorted[middle] < own ? middle : middle + 1];
}

}  // namespace

std::vector<Straggler> stragglers_in(const std::vector<ComputeTimes>& by_rank) {
  constexpr double kBehind = 1.10;
  constexpr double kSteadilyBehind = 1.05;
  constexpr size_t kSpans = ComputeTimes().spans.size();
  std::map<int64_t, std::array<std::vector<double>, kSpans>> groups;
  for (const ComputeTimes& times : by_rank) {
    for (size_t span = 0; span < kSpans; ++span) groups[times.group].at(span).push_back(times.spans.at(span));
  }
  for (auto& [group, spans] : groups) {
    for (std::vector<double>& times : spans) std::ranges::sort(times);
  }
  std::vector<Straggler> found;
  for (int rank = 0; rank < count_of(by_rank); ++rank) {
    const auto& [group, own] = by_rank[rank];
    bool is_steady = groups[group].front().size() > 1;
    double usual = 0;
    for (size_t span = 0; span < kSpans && is_steady; ++span) {
      const double peers = median_without(groups[group].at(span), own.at(span));
      is_steady = peers > 0 && own.at(span) >= kSteadilyBehind * peers;
      usual += peers;
    }
    const double all = std::reduce(own.begin(), own.end());
    if (is_steady && all >= kBehind * usual) found.push_back({rank, "", all / usual});
  }
  std::ranges::stable_sort(found, std::greater(), &Straggler::slowdown);
  return found;
}

std::vector<std::string> StragglerWatch::add_step(double compute_seconds) {
  constexpr size_t kMostListed = 16;
  constexpr double kShortestSpan = 0.25;  // a node's other work comes in bursts that outlast a few short steps
  if (times_next_step()) own_.spans.at(span_) += compute_seconds;
  if (++steps_ % span_steps() > 0 || world_.size() == 1) return {};
  if (world_.least(seconds_since(span_began_) >= kShortestSpan ? 1 : 0) == 0) return {};
  span_began_ = Clock::now();
  span_ = (span_ + 1) % own_.spans.size();
  if (span_ > 0) return {};
  std::string bytes(sizeof own_, '\0');
  std::memcpy(bytes.data(), &own_, sizeof own_);
  own_.spans = {};
  std::vector<ComputeTimes> all;
  for (const std::string& given : world_.gather(bytes))
    std::memcpy(static_cast<void*>(&all.emplace_back()), given.data(), given.size());
  if (!world_.is_root()) return {};
  found_ = stragglers_in(all);
  found_.resize(std::min(found_.size(), kMostListed));
  std::vector<std::string> notices;
  for (Straggler& slow : found_) {
    slow.host = world_.host(slow.rank);
    if (!named_.insert(slow.rank).second) continue;
    notices.push_back(
        fmt::format("rank {} on host {} is a straggler: its kernels take {:.0f}% longer than its peers', and "
                    "every step waits for it; check that host, or leave it out",
                    slow.rank, slow.host, 100 * (slow.slowdown - 1)));
  }
  return notices;
}

}  // namespace weft
