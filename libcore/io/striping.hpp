// How a parallel file system spreads a file over its servers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace weft {

using IoHints = std::map<std::string, std::string>;

/// The user's MPI-IO hints, each "key=value", over defaults that stripe a file of that size.
IoHints hints_for(int64_t bytes, const std::vector<std::string>& asked);

/// Creates an empty file in the place of any other, through MPI-IO if there are hints. For one rank.
File create_striped(const Path& path, const IoHints& hints);

}  // namespace weft
