#pragma once

#include "job/job.hpp"
#include "model/model.hpp"

namespace weft {

/// Fills in the job's lora keys, from lora.from or by default. Refuses those that do not suit the model.
void resolve_adapter(Job& job, const ModelSpec& model);

}  // namespace weft
