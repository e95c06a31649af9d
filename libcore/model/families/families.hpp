// Each file of this folder is the family whose model_type is its name, and defines describe_ and that name. The build
// lists them. Absent keys take the defaults of Transformers' config classes.
#pragma once

#include "model/model.hpp"

namespace weft {

#define WEFT_EACH(name) ModelSpec describe_##name(const Config& config);
#include "families.inc"
#undef WEFT_EACH

ModelSpec describe_layer_file(const Config& config, const LayerTypes& types);

}  // namespace weft
