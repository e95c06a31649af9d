#pragma once

#include <optional>
#include <string>

#include "checkpoint/pieces.hpp"
#include "data/dataset.hpp"
#include "data/masking.hpp"
#include "launch/hardware.hpp"
#include "launch/layout.hpp"
#include "plan/planner.hpp"
#include "setup/origin.hpp"

namespace weft {

/// A job that has been read, checked and compiled. Nothing large is allocated yet, and the run's folder is untouched.
struct Setup {
  std::string config;
  PlannedJob planned;
  std::optional<Dataset> train_rows;
  std::optional<Dataset> eval_rows;
  std::shared_ptr<TextCoding> coding;
  std::shared_ptr<DataIndex> index;
  uint64_t rows_checksum = 0;  ///< of train_rows
  Masking masking;
  std::string layout;     ///< as DecidedLayout records it
  int64_t first_row = 0;  ///< the rows that had been taken when the run's length began to count
};

/// Reads the job's model and rows, settles its defaults and its layout, and compiles it. All ranks call it together.
/// With a `dump_folder`, the first writes each compiler pass's output there.
Setup set_up(const World& world, const Hardware& hardware, Job job, const LayerTypes& types, const Origin& origin,
             const LayoutRequest& layout, const Path& dump_folder);

/// With only the held-out rows, or else the training rows as those, and a forward pass in the place of the training
/// program.
Setup set_up_evaluation(const World& world, const Hardware& hardware, Job job, const LayerTypes& types,
                        const Origin& origin);

/// Asks the guard about the files that --dump writes.
void check_dump_files(const Path& folder, OutputGuard& guard);

/// The job with the length, the data.seq_len, the labels, the objective and the adapter that set_up would give it. It
/// needs no MPI.
Job resolve_by_data(Job job, const LayerTypes& types);

/// For the first rank, once the run has begun. The run needs no index, so a failure only returns a notice.
std::optional<std::string> keep_data_index(const Setup& setup);

}  // namespace weft
