// Reads a job's model and rows. The first rank scans the files, or finds them in the run's index, and tells the others.
#pragma once

#include "setup/setup.hpp"

namespace weft {

enum class ReadFor : uint8_t {
  kTraining,
  kEvaluation /**< only the held-out rows, or else the training rows as those */
};

struct Reading {
  ModelSpec model = {};
  std::vector<std::string> notices = {};
  bool has_weights = false;  ///< whether training starts from those of model.path
};

/// Finds the faults that need not wait for the rows. It may be empty.
using ModelCheck = std::function<void(const ModelSpec&)>;

/// Settles the job's objective and data.seq_len, and gives `setup` its config, its coding and its rows. All ranks call
/// it together, and it first checks that they see the same files.
Reading read_model_and_rows(const World& world, Job& job, const LayerTypes& types, const Origin& origin, int threads,
                            ReadFor purpose, const ModelCheck& check_model, Setup& setup);
/// For training, in a process without MPI.
Reading read_model_and_rows(Job& job, const LayerTypes& types, const Origin& origin, int threads, Setup& setup);

}  // namespace weft
