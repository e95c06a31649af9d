// The order in which a run takes its rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

/// Some consecutive rows of a Dataset.
struct RowRange {
  std::string name;
  int64_t first = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  uint64_t checksum = 0;  ///< of the files, whatever their names
};

/// The row that a run takes after `taken` others. Each epoch has every row once, in an order that depends on the seed
/// and the epoch alone.
int64_t row_in_order(int64_t taken, int64_t rows, uint64_t seed, bool shuffle);

/// How far a run has come in one path of data.train.
struct SourcePlace {
  uint64_t checksum = 0;
  int64_t rows = 0;
  double weight = 0;
  int64_t stream = 0;  ///< which gives it an order of its own
  int64_t taken = 0;   ///< in that order
  /// Before that order comes the rest of a pooled epoch that the run was in: those of the pool's turns `pool_next` to
  /// `pool_end` that fall on this source's rows, which started at `pool_first` of `pool_rows`.
  int64_t pool_rows = 0, pool_first = 0, pool_next = 0, pool_end = 0;
};

struct DataPlace {
  /// Whether all paths' rows are in one order. They are until the run first has weights, or other paths.
  bool is_pooled = true;
  int64_t taken = 0;  ///< since the mixture last changed
  /// Those of data.train; and then, without a weight, those that the run has left, in case it comes back to them.
  std::vector<SourcePlace> sources = {};
};

/// Where a new run is after `taken` rows. With `weights`, each path gives that share of them, and has epochs of its
/// own.
DataPlace place_after(const std::vector<RowRange>& paths, const std::vector<double>& weights, int64_t taken = 0);
/// Where a run goes on, though its paths or their weights may have changed. A path is known by its content, and goes on
/// from its own place; a new one starts at its beginning.
DataPlace continued(DataPlace saved, const std::vector<RowRange>& paths, const std::vector<double>& weights);

class RowOrder {
 public:
  RowOrder(DataPlace place, uint64_t seed, bool shuffle);

  /// The Dataset's index of the next row.
  int64_t next();
  [[nodiscard]] const DataPlace& place() const { return place_; }

 private:
  int64_t next_of(SourcePlace& source) const;

  DataPlace place_;
  uint64_t seed_;
  bool shuffle_;
  std::vector<uint64_t> shares_;
  int64_t rows_ = 0;
};

}  // namespace weft
