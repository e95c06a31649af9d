// What a launch goes on from, and whether it may.
#pragma once

#include <optional>

#include "checkpoint/checkpoint.hpp"
#include "job/job.hpp"
#include "model/layer_type.hpp"
#include "transport/world.hpp"

namespace weft {

struct Setup;

/// The newest checkpoint of output.dir that opens; or else that of train.init_from; or else none.
struct Origin {
  Path path = {};
  std::optional<RunRecord> record = std::nullopt;
  std::optional<Job> job = std::nullopt;  ///< that it was saved by
  bool is_own = false;                    ///< whether it is in output.dir
  uint64_t checksum = 0;                  ///< of its weights
  std::string header = {};                ///< as Checkpoint gives it, so that it is read once
};

/// All ranks call it together.
Origin find_origin(const World& world, const Job& job);
/// For a process without MPI.
Origin find_origin(const Job& job);

/// Whether the job has the origin's adapter, or neither has one. Otherwise only the origin's merged weights are of use.
bool keeps_structure(const Job& job, const Origin& origin);

/// Of lora.from's weights; 0 without any.
uint64_t adapter_checksum(const Job& job);

/// Refuses to go on from a checkpoint that has other tensors, or that was made with another tokenizer. A run's own must
/// also have had this model, these starting weights and this train.init_from. Only content counts, and not names.
void check_made_alike(const Origin& origin, const Setup& setup, const LayerTypes& types);

/// The first of those alone.
void check_same_tensors(const Path& checkpoint, const RunRecord& saved, const std::vector<Storage>& tensors,
                        bool is_own);

}  // namespace weft
