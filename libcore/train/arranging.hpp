#pragma once

#include <vector>

#include "objective/row.hpp"
#include "program/program.hpp"

// Where a replica's rows go among its microbatches. That changes only the order of sums.

namespace weft {

struct PlacedRow {
  Row row;
  int32_t place;  ///< in the step; where it packs several, the first one's
};

using Microbatch = std::vector<PlacedRow>;

/// For a program with PaddingRules. Rows of like length go together, so that little padding is left to compute; later
/// microbatches may stay empty.
std::vector<Microbatch> arrange_rows(std::vector<PlacedRow> rows, const Program& program);

}  // namespace weft
