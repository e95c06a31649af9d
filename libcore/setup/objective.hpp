// What a job is to learn, from its model and its rows.
#pragma once

#include "data/dataset.hpp"
#include "setup/origin.hpp"

namespace weft {

/// Without a label's, if the objective ignores labels.
Columns columns_of(const Job& job);

/// Rows with a chosen and a rejected answer make an objective that was left open DPO.
void settle_pairs(Job& job, const DataFiles& rows, DataIndex& index);

/// Settles the objective before the model is built. Takes a classifier's labels from data.train, unless the model has
/// them. Labels there make a masked BERT a classifier, and rows that come packed turn data.pack on.
void resolve_objective(Job& job, const DataFiles& train, const Origin& origin, DataIndex& index);

/// Refuses a model that the job's rows do not suit, once both are read. `train` is null for --eval-only.
void check_rows_suit_model(const Job& job, const ModelSpec& model, const Origin& origin, const Dataset* train);

}  // namespace weft
