// What weft-ckpt shows of checkpoints.
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "report/reports.hpp"

namespace weft {

/// It reads only each file's record, and so verifies no tensor.
Report list_report(const std::vector<Path>& checkpoints);
Report inspect_report(const Checkpoint& checkpoint);
/// The tensors, counts and settings that differ. Its JSON's `same` says whether the tensors and counts are equal.
Report diff_report(const Checkpoint& first, const Checkpoint& second);

}  // namespace weft
