#pragma once

#include <cstdint>

#include "base/portable.hpp"

namespace weft {

/// How ranks share a row under context parallelism. The row is cut into two pieces a rank, and each rank gets an early
/// piece and its mirror image, so that causal attention gives all the same work. A token's *place* counts through the
/// ranks' shares end to end, and its *position* through the row. With one rank they are the same.
struct Zigzag {
  int64_t ranks = 1;
  int64_t piece = 1;  ///< in tokens

  static Zigzag of(int64_t sharers, int64_t row_tokens) {
    return {sharers, sharers > 1 ? row_tokens / sharers / 2 : 1};
  }
};

WEFT_PORTABLE int64_t position_at(const Zigzag& order, int64_t place) {
  if (order.ranks == 1) return place;
  const int64_t index = place / order.piece;
  return (index % 2 == 0 ? index / 2 : 2 * order.ranks - 1 - index / 2) * order.piece + place % order.piece;
}

}  // namespace weft
