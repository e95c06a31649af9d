// Moves state between the ranks that hold it and the ranks whose shares of a checkpoint it lies in.
#pragma once

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "memory/file_shares.hpp"
#include "transport/world.hpp"

namespace weft {

/// A shard is many short runs of a tensor, and a file system wants few long ones. So all ranks go through their shares
/// together, a stripe at a time, and trade the runs. Some other collective must come between two stripes.
class Exchange {
 public:
  enum class Way : uint8_t { kToFile, kFromFile };

  Exchange(const World& world, const RankState& state, const Datasets& datasets, const FileShares& shares, Way way);

  /// Fills that stripe of this rank's share from the state.
  void gather(int64_t stripe, std::span<float> values) const;
  /// Fills the state from every rank's stripe.
  void scatter(int64_t stripe, std::span<const float> values) const;

 private:
  struct Part {
    const ParameterShard* shard;
    StateKind kind;
    Piece piece;
    int64_t origin;  ///< where its tensor would start in the stripe
  };
  using Parts = std::vector<Part>;

  /// The number of runs, and then each one's place in the stripe and its length.
  static std::vector<int32_t> runs_of(const Parts& parts);

  const World& world_;
  const RankState& state_;
  /// By stripe, and then by how many ranks after this one the stripe's rank is, so that not all ask the same one first.
  std::vector<std::map<int, Parts>> parts_;
};

}  // namespace weft
