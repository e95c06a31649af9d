#include "runtime/dealing.hpp"

#include <algorithm>

namespace weft {

DealingTable::DealingTable(std::span<const int32_t> bounds, int ranks) : ranks_(ranks) {
  const int64_t width = std::ssize(bounds) / ranks;
  const int64_t own_experts = (width - 1) / ranks;
  for (int sender = 0; sender < ranks; ++sender) {
    for (int receiver = 0; receiver < ranks; ++receiver) {
      const int32_t* own = &bounds[sender * width + receiver * own_experts];
      const Run earlier = sender > 0 ? runs_.end()[-ranks] : Run{};
      runs_.push_back({own[0], earlier.before + earlier.rows, own[own_experts] - own[0]});
    }
  }
}

int DealingTable::rounds(int64_t room) const {
  int64_t most = 1;
  for (const Run& last : std::span(runs_).last(ranks_)) most = std::max(most, ceil_div(last.before + last.rows, room));
  return static_cast<int>(most);
}

std::vector<UnevenPart> DealingTable::parts(int place, int round, int64_t room, int64_t row_bytes) const {
  const auto within_round = [&](int sender, int receiver) {
    const Run& run = runs_[sender * ranks_ + receiver];
    const int64_t first = std::clamp(round * room - run.before, int64_t{0}, run.rows);
    const int64_t end = std::clamp((round + 1) * room - run.before, int64_t{0}, run.rows);
    return Run{run.slot + first, std::clamp(run.before - round * room, int64_t{0}, room), end - first};
  };
  std::vector<UnevenPart> all;
  for (int peer = 0; peer < ranks_; ++peer) {
    const Run sent = within_round(place, peer);
    const Run received = within_round(peer, place);
    all.push_back(
        {sent.slot * row_bytes, sent.rows * row_bytes, received.before * row_bytes, received.rows * row_bytes});
  }
  return all;
}

}  // namespace weft
