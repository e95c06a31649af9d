#pragma once

#include "model/layer_type.hpp"

// The whole of weft-train and of weft-sample, for a `main` that has layer types of its own. Each returns the exit
// status.

namespace weft {

int train_main(int argc, const char* const* argv, const LayerTypes& types = {});
int sample_main(int argc, const char* const* argv, const LayerTypes& types = {});

int probe_main(int argc, const char* const* argv);

}  // namespace weft
