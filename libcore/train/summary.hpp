#pragma once

#include <string>

#include "setup/setup.hpp"

namespace weft {

/// The start-up summary: the model, its objective, the data, the mesh, and each stage's layers and memory.
std::string summary(const Setup& setup, const std::string& device, const Transport* transport);

}  // namespace weft
