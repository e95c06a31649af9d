// Whether a layer lets one token's values reach another's, other than through attention, which knows where rows end.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.hpp"

namespace weft {

enum class BatchDimension : uint8_t { kRows, kSequence };

/// The first layer that shifts, sums or compares along that dimension of the batch.
std::optional<std::string> layer_mixing_along(const Graph& graph, BatchDimension dimension);

/// For each value, whether its second dimension counts the tokens of an encoder-decoder's source.
std::vector<bool> values_of_source(const Graph& graph);

}  // namespace weft
