#pragma once

#include "checkpoint/export_folder.hpp"
#include "checkpoint/run_record.hpp"
#include "hf/safetensors.hpp"

namespace weft {

inline constexpr int64_t kExportShardBytes = 5'000'000'000;
/// In the metadata of each file of weights: "bytes" or "ids".
inline constexpr const char* kTokensKey = "weft_tokens";

/// A model's or an adapter's folder, as Transformers and PEFT save them.
struct ModelFolder {
  FileTexts files;  ///< all but the weights and their index
  std::vector<NamedShape> tensors;
  std::function<void(const NamedShape&, const ValueSink&)> produce;
  DType dtype = DType::kF32;
  bool tokens_are_bytes = false;
  int64_t shard_bytes = kExportShardBytes;

  /// Puts it in place whole, and returns its files' names. It holds one piece of one tensor in memory at a time.
  std::vector<std::string> write(const Path& folder, OutputGuard& guard) &&;
};

/// The record's tokenizer, and its config.json or layer file.
FileTexts files_of(const RunRecord& record);

}  // namespace weft
