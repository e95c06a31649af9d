#pragma once

#include "memory/chunk_search.hpp"
#include "report/reports.hpp"
#include "report/table.hpp"

namespace weft {

/// Where the bytes of a rank at each place along pp go.
Table memory_table(const PlannedJob& planned);

/// What the backward pass computes again in `count` layers of one kind, such as block.*.mlp.
struct RecomputedOps {
  std::string layers;
  int count;
  std::vector<std::string> ops;
};
std::vector<RecomputedOps> recomputed_ops(const PlannedJob& planned);
std::string recomputed_text(const std::vector<RecomputedOps>& all);

/// Refuses a job that does not fit its memory.limit, with that table and the settings that would fit. `asked` is the
/// job as the user gave it.
void check_fits(const Job& asked, const PlannedJob& planned, const Resources& resources);

/// For bare sizes, which are used in order and then backwards. The `shared` ones get private chunks.
Report chunks_report(const std::vector<int64_t>& sizes, const std::vector<bool>& shared, int64_t group_size,
                     const ChunkSearch& search);
Report chunks_report(const PlannedJob& planned);

}  // namespace weft
