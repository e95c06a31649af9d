#pragma once

#include "runtime/executor.hpp"
#include "setup/setup.hpp"
#include "train/metrics.hpp"

namespace weft {

/// On a fixed sample of about `most_rows` held-out rows, or with 0 on all. Each source's part of the sample counts as
/// its whole would. Multiple-choice rows need `scoring`, and give the loss, that of their right choices, only if there
/// are no others. All ranks call it together.
Evaluation evaluate(const World& world, const Setup& setup, Executor& executor, Executor* scoring, int64_t most_rows,
                    Progress& progress);

}  // namespace weft
