#pragma once

#include "checkpoint/pieces.hpp"
#include "runtime/executor.hpp"
#include "setup/setup.hpp"

// What --predictions writes: a line of JSON for each of these held-out rows. All ranks call these together.

namespace weft {

/// Each row's label and probabilities. Every rank holds the whole classifier for this, and takes rows in turn.
void write_labels(const World& world, const Setup& setup, Device& device, const PieceReader& weights,
                  std::span<const int64_t> indices, const Path& file);

/// The log-likelihood of each sequence of each row, and for multiple choice the likeliest.
void write_likelihoods(const World& world, const Setup& setup, Executor& scoring, std::span<const int64_t> indices,
                       const Path& file);

}  // namespace weft
