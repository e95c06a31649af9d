#pragma once

#include "memory/chunk_search.hpp"
#include "report/reports.hpp"
#include "report/table.hpp"

namespace weft {

/// Where the bytes of a rank at each place along pp go.
Table memory_table(const PlannedJob& planned);

/// Refuses a job that does not fit its memory.limit, with that table and the settings that would fit. `asked` is the
/// job as the user gave it.
void check_fits(const Job& asked, const PlannedJob& planned, const Resources& resources);

/// For bare sizes, which are used in order and then backwards. The `shared` ones get private chunks.
Report chunks_report(const std::vector<int64_t>& sizes, const std::vector<bool>& shared, int64_t group_size,
                     const ChunkSearch& search);
Report chunks_report(const PlannedJob& planned);

}  // namespace weft
