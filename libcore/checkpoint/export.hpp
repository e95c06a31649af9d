#pragma once

#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "model/model.hpp"

namespace weft {

inline constexpr int64_t kExportShardBytes = 5'000'000'000;

/// Whether a model's trained weights take each byte as a token: its export says so, or it has one for each and no more.
bool takes_bytes(const Path& path, const ModelSpec& model);

/// Writes config.json, the weights and the tokenizer as Transformers saves them, and returns the files' names. It holds
/// one piece of one tensor in memory at a time. An earlier export in the folder is replaced whole; anything else only
/// with `force`, and never a file that the run was made from.
std::vector<std::string> export_model(const Checkpoint& checkpoint, const Path& folder, DType dtype,
                                      int64_t shard_bytes = kExportShardBytes, bool force = false);

/// The tokens at which a run's model stops: those that it was trained to, and those that its starting weights had.
Ids stop_tokens_of(const RunRecord& record);

}  // namespace weft
