// train.objective, as far as it can be settled without the rows.
#pragma once

#include "job/job.hpp"
#include "model/model.hpp"

namespace weft {

/// Refuses a model that cannot learn what train.objective asks for.
void check_objective(const Job& job, const ModelSpec& model);

/// A classifier's config with a masked model's head; any other as it is.
Config as_masked_model(const Config& config, const Path& model);

}  // namespace weft
