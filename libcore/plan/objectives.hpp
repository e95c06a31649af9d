// train.objective, as far as it can be settled without the rows.
#pragma once

#include "job/job.hpp"
#include "model/model.hpp"

namespace weft {

/// The model with the job's objective, where that is another use of a language model.
ModelSpec with_objective(ModelSpec model, const Job& job);

/// Refuses a model that cannot learn what train.objective asks for.
void check_objective(const Job& job, const ModelSpec& model);

/// The config of the job's model, with the head that model.labels and train.objective ask for.
Config read_model_config(const Job& job);

/// Refuses keys that are for another kind of model, and layouts that this kind lacks.
void check_keys_suit_model(const Job& job, const ModelSpec& model);

/// For a model that normalises batches. It never depends on the layout, since it changes what is learned.
int64_t norm_group_of(const Job& job);

/// The tokens that fill a device about as well as one row does.
int64_t tokens_worth(const ModelSpec& model, int64_t row_tokens);

}  // namespace weft
