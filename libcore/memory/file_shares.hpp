// How the ranks divide a checkpoint's values, to write or read them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/tensor_type.hpp"

namespace weft {

/// Each rank has one run of the values, which starts and ends on a page of the file: an NFS client writes back whole
/// pages, so two hosts that shared one would undo each other's bytes. All sizes are in fp32 elements.
class FileShares {
 public:
  /// What one call reads or writes: a Lustre stripe of 4 MiB.
  static constexpr int64_t kStripe = 1 << 20;
  /// 64 KiB, the largest page of any Linux.
  static constexpr int64_t kPage = 1 << 14;

  /// `start` is the first value's place in the file.
  FileShares(int64_t elements, int ranks, int64_t start = 0) : elements_(elements) {
    // Large shares end on a stripe, so that no two hosts take turns with its lock.
    const auto sixteenth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(elements / ranks / 16)));
    const int64_t unit = std::clamp(sixteenth, kPage, kStripe);
    lead_ = start % unit;
    share_ = ceil_div(ceil_div(elements + unit, ranks), unit) * unit;
  }

  /// Whatever `start` is.
  [[nodiscard]] int64_t largest() const { return std::min(share_, elements_); }
  [[nodiscard]] int64_t stripes() const { return ceil_div(share_, kStripe); }
  /// Where a stripe of a rank's share starts, which is where the one before it ends. Some are empty.
  [[nodiscard]] int64_t first_of(int rank, int64_t stripe) const {
    return std::clamp<int64_t>(rank * share_ + std::min(stripe * kStripe, share_) - lead_, 0, elements_);
  }
  [[nodiscard]] int rank_of(int64_t element) const { return static_cast<int>((element + lead_) / share_); }
  [[nodiscard]] int64_t stripe_of(int64_t element) const { return (element + lead_) % share_ / kStripe; }

 private:
  int64_t elements_, lead_, share_;
};

}  // namespace weft
