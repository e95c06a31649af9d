#pragma once

#include "job/job.hpp"
#include "model/model.hpp"

namespace weft {

/// Settles moe.balance, once the job has its dp and its adapter. Refuses keys that do not suit the model or the mesh.
void resolve_mixture(Job& job, const ModelSpec& model);

}  // namespace weft
