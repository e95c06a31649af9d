#pragma once

#include <algorithm>
#include <deque>

#include "target/reach.hpp"

namespace weft {

/// The chunks' collectives, which run one after another, and share a rank's links with its other traffic.
class ChunkStream {
 public:
  [[nodiscard]] double end() const { return end_; }

  void add(int handle, double start, double seconds, const Reach& reach) {
    queued_.push_back({handle, start, end_ = start + seconds, &reach});
  }

  /// Returns when that one ends.
  double finish(int handle) {
    const auto own = std::ranges::find(queued_, handle, &Transfer::handle);
    const double end = own->end;
    queued_.erase(own);
    return end;
  }

  /// Another transfer would take `seconds` by itself. Returns how much longer it takes, and delays those that it meets.
  double share_with(double start, double seconds, const Reach& reach) {
    if (start >= end_) return 0;
    double delay = 0;
    for (Transfer& own : queued_) {
      if (own.start >= start + seconds && delay == 0) return 0;
      const double together = std::min(own.end, start + seconds) - std::max(own.start, start);
      own.start += delay;
      delay += std::max(0.0, together) * reach.contention_with(*own.reach);
      own.end += delay;
    }
    end_ += delay;
    return delay;
  }

 private:
  struct Transfer {
    int handle;
    double start, end;
    const Reach* reach;
  };

  std::deque<Transfer> queued_;  ///< from their start to their finish
  double end_ = 0;
};

}  // namespace weft
