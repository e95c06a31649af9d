// The rows of a token file that holds examples. Neither start-up nor memory grows with their number.
#pragma once

#include "data/dataset.hpp"
#include "data/token_file.hpp"

namespace weft {

/// `identity` is the file's in limits.index.
std::unique_ptr<RowSource> rows_of_token_file(const TokenArray& array, const ExampleLayout& examples, uint64_t identity,
                                              RowPacking packing, const RowLimits& limits,
                                              std::vector<std::string>& notices);

}  // namespace weft
