#pragma once

#include "checkpoint/pieces.hpp"
#include "model/adapter.hpp"

namespace weft {

/// Reads each weight with the adapter added in. `read` gives the model's tensors, and those of the adapter's that
/// are among `tensors`.
PieceReader with_adapter_merged(PieceReader read, const std::vector<Storage>& tensors, double scale);

}  // namespace weft
