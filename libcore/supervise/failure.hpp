// failure.txt in the run's folder: why the last launch ended with status 1. A launcher may lose what a rank prints.
#pragma once

#include <string>
#include <vector>

#include "base/file.hpp"

namespace weft {

/// It does nothing where it cannot: without the folder, or over a file of the user's.
void record_failure(const Path& run, const std::string& message, const std::vector<std::string>& hosts) noexcept;
void clear_failure(const Path& run);

}  // namespace weft
