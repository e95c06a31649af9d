#pragma once

#include <string>

#include "setup/setup.hpp"

namespace weft {

/// The start-up summary: the model, its objective, the data, the mesh, and each pipeline rank's layers and memory.
std::string summary(const Setup& setup, const std::string& device, const Transport* transport);

/// The first training row with its targets marked, if it is an example with text that was tokenized here; or else
/// empty.
std::string first_row(const Setup& setup, bool in_colour);

}  // namespace weft
