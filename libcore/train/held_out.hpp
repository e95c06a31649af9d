#pragma once

#include "data/dataset.hpp"

namespace weft {

/// Some of the rows of one held-out source.
struct SampledSource {
  RowRange all;
  int64_t taken = 0;

  /// The Dataset's index of the `place`th that is taken: one row from each of `taken` equal stretches, at a fixed place
  /// that is random, so that no pattern in a file can hide from it.
  [[nodiscard]] int64_t index_of(int64_t place) const;
};

/// The Dataset's indices of all that are taken, ascending.
std::vector<int64_t> indices_of(std::span<const SampledSource> sources);

/// Shares `most_rows` out equally among the sources, as far as each has rows; 0 takes all. A source is a file or, if
/// there are many, a path of data.eval.
std::vector<SampledSource> sample_sources(const Dataset& rows, int64_t most_rows);

}  // namespace weft
