#pragma once

#include <span>

#include "runtime/transport.hpp"

namespace weft {

/// What the host works out from every rank's bounds, for an all-to-all dispatch. A rank's experts get their rows by
/// sender, and each round takes the next `room` of those.
class DealingTable {
 public:
  /// `bounds` is [ranks, experts + 1].
  DealingTable(std::span<const int32_t> bounds, int ranks);

  /// That the busiest rank needs.
  [[nodiscard]] int rounds(int64_t room) const;
  /// Of the rank at that place, on the way to the experts.
  [[nodiscard]] std::vector<UnevenPart> parts(int place, int round, int64_t room, int64_t row_bytes) const;

 private:
  /// The rows from one rank to another: their first slot, how many of other senders' come before them, and their count.
  struct Run {
    int64_t slot, before, rows;
  };

  int ranks_;
  std::vector<Run> runs_;  ///< by sender, and then by receiver
};

}  // namespace weft
