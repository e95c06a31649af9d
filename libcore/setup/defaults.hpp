// The settings that a job leaves open, and that depend on its weights, its rows or the run that it goes on from.
#pragma once

#include "data/dataset.hpp"
#include "setup/origin.hpp"

namespace weft {

/// Of a length that is fitted to the data. It suits products, and splits over tp.
inline constexpr int64_t kLengthMultiple = 16;

/// The data.seq_len to read rows with. Where the job sets none, they may then ask for another.
int64_t first_seq_len(const Job& job, const ModelSpec& model, const Origin& origin);
/// The one that rows ask for: what the longest example needs.
int64_t fitting_seq_len(const Job& job, const ModelSpec& model, int64_t longest_example, bool has_only_examples);

/// Gives the job its length in steps, and its learning rate's schedule. `has_weights` is of model.path. Returns the
/// rows that had been taken when that length began to count.
int64_t settle_schedule(Job& job, const Dataset& rows, const Origin& origin, bool has_weights);

}  // namespace weft
