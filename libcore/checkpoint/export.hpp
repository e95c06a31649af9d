#pragma once

#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/model_folder.hpp"
#include "model/model.hpp"

namespace weft {

/// Whether a model's trained weights take each byte as a token: its export says so, or it has one for each and no more.
bool takes_bytes(const Path& path, const ModelSpec& model);

struct ExportOptions {
  DType dtype = DType::kF32;
  int64_t shard_bytes = kExportShardBytes;
  bool force = false;
  bool only_adapter = false;  ///< as PEFT saves one; otherwise it is merged into the weights
};

/// Writes config.json, the weights and the tokenizer as Transformers saves them, and returns the files' names. An
/// earlier export in the folder is replaced whole; anything else only by force, and never a file that the run was made
/// from.
std::vector<std::string> export_model(const std::shared_ptr<const Checkpoint>& checkpoint, const Path& folder,
                                      const ExportOptions& options);

/// The tokens at which a run's model stops: those that it was trained to, and those that its starting weights had.
Ids stop_tokens_of(const RunRecord& record);

}  // namespace weft
