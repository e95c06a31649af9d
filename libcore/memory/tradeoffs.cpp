#include "memory/tradeoffs.hpp"

#include <algorithm>
#include <numeric>

#include "base/lists.hpp"

namespace weft {
namespace {

double time_a_byte(const Price& from, const Price& to) {
  return static_cast<double>(to.time - from.time) / static_cast<double>(from.bytes - to.bytes);
}

/// The unbeaten prices along which each byte costs more than the one before.
std::vector<int> convex_hull(const std::vector<Price>& prices) {
  std::vector<int> hull;
  for (const int index : unbeaten(prices)) {
    while (hull.size() > 1 && time_a_byte(prices[hull[hull.size() - 2]], prices[hull.back()]) >
                                  time_a_byte(prices[hull.back()], prices[index]))
      hull.pop_back();
    hull.push_back(index);
  }
  return hull;
}

}  // namespace

std::vector<int> unbeaten(const std::vector<Price>& prices) {
  std::vector<int> order(prices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return prices[index]; });
  std::vector<int> kept;
  for (const int index : order) {
    if (kept.empty() || prices[index].bytes < prices[kept.back()].bytes) kept.push_back(index);
  }
  return kept;
}

Tradeoffs::Tradeoffs(const std::vector<std::vector<Price>>& lists, int most_ways) {
  for (const std::vector<Price>& list : lists) {
    std::vector<Price> sums;
    for (const Price& choice : list) {
      for (const Price& way : ways_) sums.push_back({way.time + choice.time, way.bytes + choice.bytes});
    }
    const int before = count_of(ways_);
    const std::vector<int> kept = unbeaten(sums);
    if (count_of(kept) > most_ways) {
      take_cheapest_bytes_first(lists);
      return;
    }
    ways_.clear();
    links_.emplace_back();
    for (const int index : kept) {
      ways_.push_back(sums[index]);
      links_.back().push_back({index % before, index / before});
    }
  }
}

void Tradeoffs::take_cheapest_bytes_first(const std::vector<std::vector<Price>>& lists) {
  links_.clear();
  ways_ = {Price{}};
  for (int list = 0; list < count_of(lists); ++list) {
    const std::vector<Price>& prices = lists[list];
    const std::vector<int> hull = convex_hull(prices);
    quickest_.push_back(hull.front());
    ways_[0] = {ways_[0].time + prices[hull.front()].time, ways_[0].bytes + prices[hull.front()].bytes};
    for (size_t i = 1; i < hull.size(); ++i) steps_.push_back({list, hull[i - 1], hull[i]});
  }
  std::ranges::stable_sort(steps_, {}, [&](const Step& step) {
    return time_a_byte(lists[step.list][step.from], lists[step.list][step.to]);
  });
  for (const auto& [list, from, to] : steps_) {
    ways_.push_back({ways_.back().time + lists[list][to].time - lists[list][from].time,
                     ways_.back().bytes + lists[list][to].bytes - lists[list][from].bytes});
  }
}

std::vector<int> Tradeoffs::choices(int way) const {
  if (!is_exact()) {
    std::vector<int> taken = quickest_;
    for (int i = 0; i < way; ++i) taken[steps_.at(i).list] = steps_[i].to;
    return taken;
  }
  std::vector<int> taken(links_.size());
  for (int list = count_of(links_) - 1; list >= 0; --list) {
    taken[list] = links_[list].at(way).choice;
    way = links_[list][way].way;
  }
  return taken;
}

}  // namespace weft
