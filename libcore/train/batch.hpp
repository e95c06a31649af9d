#pragma once

#include <functional>

#include "model/task.hpp"
#include "runtime/executor.hpp"
#include "transport/world.hpp"

namespace weft {

struct BatchCounts {
  int64_t tokens = 0;
  int64_t targets = 0;
  double computed_share = 1;  ///< of the tokens that the program has room for
};

/// The rows that one run of a program takes, over all replicas.
int64_t rows_per_run(const Program& program);

/// The sum of a count that every rank of a replica has alike. All ranks call it together.
inline int64_t over_replicas(const World& world, const Program& program, int64_t count) {
  return world.sum(count) / (world.size() / program.mesh.replicas());
}

/// The places in a step of the rows that a rank's replica takes.
std::vector<int64_t> places_of(const Program& program, int rank);

/// Fills the executor's inputs with this replica's share of a step's `rows` rows, and the places left over with rows
/// that are all padding. `row_at` gives the step's rows by their place in it. Returns the counts of this share.
BatchCounts fill_batch(Executor& executor, const Task& task, int64_t rows, const std::function<Row(int64_t)>& row_at);

}  // namespace weft
