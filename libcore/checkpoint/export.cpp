#include "checkpoint/export.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "checkpoint/export_folder.hpp"
#include "job/read.hpp"

namespace weft {
namespace {

constexpr const char* kTokensKey = "weft_tokens";
constexpr const char* kIndexName = "model.safetensors.index.json";

std::vector<std::vector<NamedShape>> split_into_files(const std::vector<Storage>& tensors, DType dtype,
                                                      int64_t shard_bytes) {
  std::vector<std::vector<NamedShape>> files;
  int64_t filled = 0;
  for (const Storage& tensor : tensors) {
    const int64_t bytes = product_of(tensor.shape) * size_of(dtype);
    if (files.empty() || filled + bytes > shard_bytes) {
      files.emplace_back();
      filled = 0;
    }
    files.back().push_back({tensor.name, tensor.shape});
    filled += bytes;
  }
  return files;
}

nlohmann::json object_among(const FileTexts& files, const std::string& name) {
  const auto object = files.contains(name) ? parse_json<nlohmann::json>(files.at(name), name) : nlohmann::json();
  return object.is_object() ? object : nlohmann::json::object();
}

/// A file keeps its very text unless the change makes a difference.
template <class Change>
void amend(FileTexts& files, const std::string& name, const Change& change) {
  const nlohmann::json before = object_among(files, name);
  nlohmann::json after = before;
  change(after);
  if (after != before) files[name] = after.dump(2) + "\n";
}

void state_stop_tokens(const RunRecord& record, FileTexts& files) {
  const Ids stops = stop_tokens_of(record);
  if (stops.empty()) return;
  const nlohmann::json listed = stops.size() == 1 ? nlohmann::json(stops.front()) : nlohmann::json(stops);
  const char* stating = files.contains("generation_config.json") ? "generation_config.json" : "config.json";
  if (stop_tokens_in(files.at(stating)) != stops || !record.is_pretrained) {
    amend(files, "generation_config.json", [&](nlohmann::json& generation) {
      generation["eos_token_id"] = listed;
      generation.erase("_from_model_config");
    });
  }
  if (record.is_pretrained) return;
  amend(files, "config.json", [&](nlohmann::json& config) { config["eos_token_id"] = listed; });
  if (!files.contains(kTokenizerName)) return;
  const ModelTokenizer tokenizer(record.files, "the checkpoint");
  amend(files, "tokenizer_config.json", [&](nlohmann::json& config) {
    // Without a class, Transformers would take the model's, which may build the tokenizer otherwise.
    if (config.empty()) config["tokenizer_class"] = "PreTrainedTokenizerFast";
    if (config.value("eos_token", nlohmann::json()).is_null() &&
        !object_among(files, "special_tokens_map.json").contains("eos_token"))
      config["eos_token"] = std::string(tokenizer.bytes_of(stops.front()));
  });
}

/// Random weights know only the positions of their rows, and trained ones at least those.
void state_context(const RunRecord& record, const ModelSpec& model, int64_t trained, FileTexts& files) {
  const int64_t context = record.is_pretrained ? std::max(model.context, trained) : trained;
  if (context == model.context) return;
  // A table of positions keeps its size.
  if (!model.context_is_limit)
    amend(files, "config.json", [&](nlohmann::json& config) { config["max_position_embeddings"] = context; });
  if (files.contains("tokenizer_config.json"))
    amend(files, "tokenizer_config.json", [&](nlohmann::json& config) { config["model_max_length"] = context; });
  if (model.context_is_limit && model.task.facts().writes_text)
    amend(files, "generation_config.json", [&](nlohmann::json& generation) { generation["max_length"] = context; });
}

/// All but the weights and their index.
FileTexts describing_files(const Checkpoint& checkpoint, const Job& job, DType dtype) {
  const RunRecord& record = checkpoint.record();
  FileTexts files = record.files;
  const Config given(record.config, checkpoint.path().string());
  if (given.is_layer_file()) {
    files[kLayerFileName] = given.words("text");
    return files;
  }
  files["config.json"] = record.config;
  amend(files, "config.json", [&](nlohmann::json& config) {
    const std::map<DType, std::string> names{
        {DType::kF32, "float32"}, {DType::kBF16, "bfloat16"}, {DType::kF16, "float16"}};
    config["dtype"] = names.at(dtype);
    if (config.contains("torch_dtype")) config["torch_dtype"] = names.at(dtype);
  });
  const ModelSpec model = describe_model(given);
  if (model.task.facts().writes_text) state_stop_tokens(record, files);
  state_context(record, model, std::max(record.context, job.data.seq_len.value_or(1)), files);
  return files;
}

void check_fits_fp16(const Checkpoint& checkpoint, const NamedShape& tensor, std::span<const float> values) {
  constexpr float kHalfOverflow = 65520;
  if (std::ranges::any_of(values, [](float x) { return std::abs(x) >= kHalfOverflow; }))
    refuse("{}: {} has values too large for fp16; use --dtype bf16", checkpoint.path().string(), tensor.name);
}

}  // namespace

bool takes_bytes(const Path& path, const ModelSpec& model) {
  const auto says_so = [](const Path& file) {
    return file.extension() == ".safetensors" && file.filename().string().starts_with("model") &&
           safetensors_metadata(file, kTokensKey) == "bytes";
  };
  return model.vocabulary == UINT8_MAX + 1 ||
         std::ranges::any_of(std::filesystem::directory_iterator(std::filesystem::absolute(model_folder(path) / ".")),
                             says_so);
}

Ids stop_tokens_of(const RunRecord& record) {
  const auto generation = record.files.find("generation_config.json");
  // A config that came without weights names the ids of some other tokenizer, as often as not.
  const Ids configured = record.is_pretrained ? stop_tokens_in(record.config) : Ids();
  Ids trained = record.stop_tokens;
  if (!record.tokens_taken && record.files.contains(kTokenizerName))  // the file does not list them
    trained = ModelTokenizer(record.files, "the checkpoint").stop_tokens();
  Ids stops;
  for (const Ids& some :
       {generation != record.files.end() ? stop_tokens_in(generation->second) : Ids(), configured, trained})
    std::ranges::copy_if(some, std::back_inserter(stops),
                         [&](int32_t id) { return std::ranges::count(stops, id) == 0; });
  return stops;
}

std::vector<std::string> export_model(const Checkpoint& checkpoint, const Path& folder, DType dtype,
                                      int64_t shard_bytes, bool force) {
  const Job job = parse_job(checkpoint.record().job, "the checkpoint's job");
  FileTexts files = describing_files(checkpoint, job, dtype);
  const auto shards = split_into_files(checkpoint.record().tensors, dtype, shard_bytes);
  std::vector<std::string> names;
  nlohmann::json weight_map;
  int64_t total_bytes = 0;
  for (const std::vector<NamedShape>& shard : shards) {
    names.push_back(shards.size() == 1
                        ? "model.safetensors"
                        : fmt::format("model-{:05}-of-{:05}.safetensors", names.size() + 1, shards.size()));
    for (const NamedShape& tensor : shard) {
      weight_map[tensor.name] = names.back();
      total_bytes += product_of(tensor.shape) * size_of(dtype);
    }
  }
  if (shards.size() > 1)
    files[kIndexName] =
        nlohmann::json{{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}}.dump(2) + "\n";
  for (const auto& [name, content] : files) names.push_back(name);

  std::vector<Input> inputs = inputs_of(job);
  inputs.insert(
      inputs.end(),
      {{"model.path", job.model.path}, {"model.tokenizer", job.model.tokenizer}, {"checkpoint", checkpoint.path()}});
  OutputGuard guard(std::move(inputs), force);
  ExportFolder target(folder, names, guard);
  for (size_t i = 0; i < shards.size(); ++i) {
    const auto produce = [&](const NamedShape& tensor, const ValueSink& sink) {
      checkpoint.stream(kMaster, {tensor.name, tensor.shape}, [&](std::span<const float> values) {
        if (dtype == DType::kF16) check_fits_fp16(checkpoint, tensor, values);
        sink(values);
      });
    };
    write_safetensors(
        target.aside() / names[i], shards[i], dtype, produce,
        {{kExportListKey, export_list(files)}, {kTokensKey, checkpoint.record().tokens_are_bytes ? "bytes" : "ids"}});
  }
  for (const auto& [name, content] : files) write_atomically(target.aside() / name, content);
  target.put_in_place(files.contains(kLayerFileName) ? kLayerFileName : "config.json");
  return names;
}

}  // namespace weft
