#pragma once

#include <functional>

#include "data/files.hpp"
#include "data/index.hpp"
#include "job/job.hpp"
#include "transport/world.hpp"

namespace weft {

struct JobData {
  DataFiles train, eval;

  static auto fields(auto& self) { return std::tie(self.train, self.eval); }
};

/// Fails unless all ranks see the same config, weights, tokenizer, policy, schedule and data, though perhaps as copies
/// in other places. Returns what `list_data` gives, which one rank of each FileView calls. The first rank's `index`
/// remembers the copies that were found equal. All ranks call it together.
JobData check_same_files(const World& world, const Job& job, DataIndex& index,
                         const std::function<JobData()>& list_data);

}  // namespace weft
