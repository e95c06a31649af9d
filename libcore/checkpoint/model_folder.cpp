#include "checkpoint/model_folder.hpp"

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "hf/config.hpp"
#include "hf/peft.hpp"
#include "hf/stacks.hpp"

namespace weft {
namespace {

int64_t bytes_of(const NamedShape& tensor, DType dtype) {
  return product_of(tensor.shape) * size_of(tensor.keeps_fp32 ? DType::kF32 : dtype);
}

/// Nothing uses these, but Transformers warns of a model without them.
void add_batch_counters(std::vector<NamedShape>& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = tensors[i].name;
    if (name.ends_with(".running_var")) tensors.push_back({name.substr(0, name.rfind('.')) + kBatchCounter, {}, true});
  }
}

std::vector<std::vector<NamedShape>> split_into_files(const std::vector<NamedShape>& tensors, DType dtype,
                                                      int64_t shard_bytes) {
  std::vector<std::vector<NamedShape>> files;
  int64_t filled = 0;
  for (const NamedShape& tensor : tensors) {
    const int64_t bytes = bytes_of(tensor, dtype);
    if (files.empty() || filled + bytes > shard_bytes) {
      files.emplace_back();
      filled = 0;
    }
    files.back().push_back(tensor);
    filled += bytes;
  }
  return files;
}

}  // namespace

std::vector<std::string> ModelFolder::write(const Path& folder, OutputGuard& guard) && {
  const bool is_adapter = files.contains(kAdapterConfigName);
  std::erase_if(tensors, [](const NamedShape& tensor) { return tensor.name.ends_with(kPickShares); });
  if (!is_adapter) add_batch_counters(tensors);
  for (NamedShape& tensor : tensors)
    tensor.keeps_fp32 = tensor.keeps_fp32 || is_running_statistic(tensor.name) || tensor.name.ends_with(kRouterBias);
  if (dtype != DType::kF32)
    std::ranges::stable_partition(tensors, &NamedShape::keeps_fp32);  // which keeps them aligned
  const auto shards = split_into_files(tensors, dtype, is_adapter ? INT64_MAX : shard_bytes);
  std::vector<std::string> names;
  nlohmann::json weight_map;
  int64_t total_bytes = 0;
  for (const std::vector<NamedShape>& shard : shards) {
    names.push_back(shards.size() == 1
                        ? (is_adapter ? kAdapterWeightsName : "model.safetensors")
                        : fmt::format("model-{:05}-of-{:05}.safetensors", names.size() + 1, shards.size()));
    for (const NamedShape& tensor : shard) {
      for (const std::string& member : members_of(tensor.name)) weight_map[member] = names.back();
      total_bytes += bytes_of(tensor, dtype);
    }
  }
  if (shards.size() > 1)
    files["model.safetensors.index.json"] =
        nlohmann::json{{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}}.dump(2) + "\n";
  for (const auto& [name, content] : files) names.push_back(name);

  const auto values_of = [&](const NamedShape& tensor, const ValueSink& sink) {
    tensor.name.ends_with(kBatchCounter) ? sink(std::array{0.0F}) : produce(tensor, sink);
  };
  ExportFolder target(folder, names, guard);
  for (size_t i = 0; i < shards.size(); ++i) {
    write_safetensors(target.aside() / names[i], shards[i], dtype, values_of,
                      {{kExportListKey, export_list(files)}, {kTokensKey, tokens_are_bytes ? "bytes" : "ids"}});
  }
  for (const auto& [name, content] : files) write_atomically(target.aside() / name, content);
  target.put_in_place(is_adapter ? kAdapterConfigName
                                 : (files.contains(kLayerFileName) ? kLayerFileName : "config.json"));
  return names;
}

FileTexts files_of(const RunRecord& record) {
  FileTexts files = record.files;
  if (const Config config(record.config, "the run's config"); config.is_layer_file()) {
    files[kLayerFileName] = config.words("text");
  } else {
    files["config.json"] = record.config;
  }
  return files;
}

}  // namespace weft
