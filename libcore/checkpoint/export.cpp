#include "checkpoint/export.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/json.hpp"
#include "checkpoint/base.hpp"
#include "checkpoint/export_adapter.hpp"
#include "checkpoint/export_folder.hpp"
#include "checkpoint/run_folder.hpp"
#include "hf/peft.hpp"
#include "job/read.hpp"

namespace weft {
namespace {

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
  FileTexts files = files_of(record);
  const Config given(record.config, checkpoint.path().string());
  if (given.is_layer_file()) return files;
  amend(files, "config.json", [&](nlohmann::json& config) {
    const std::map<DType, std::string> names{
        {DType::kF32, "float32"}, {DType::kBF16, "bfloat16"}, {DType::kF16, "float16"}};
    config["dtype"] = names.at(dtype);
    if (config.contains("torch_dtype")) config["torch_dtype"] = names.at(dtype);
  });
  const ModelSpec model = describe_model(given);
  if (model.task.facts().has_source || model.task.reads_images()) return files;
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

std::vector<std::string> export_model(const std::shared_ptr<const Checkpoint>& checkpoint, const Path& folder,
                                      const ExportOptions& options) {
  const RunRecord& record = checkpoint->record();
  const Job job = parse_job(record.job, "the checkpoint's job");
  const bool has_adapter = job.lora.rank > 0;
  if (options.only_adapter && !has_adapter)
    refuse("{}: has no adapter; train with lora.rank, or remove --adapter", checkpoint->path().string());
  std::vector<Input> inputs = inputs_of(job);
  inputs.insert(inputs.end(), {{"model.path", job.model.path},
                               {"model.tokenizer", job.model.tokenizer},
                               {"lora.from", job.lora.from},
                               {"base", base_folder_of(checkpoint->path())},
                               {"checkpoint", checkpoint->path()}});
  OutputGuard guard(std::move(inputs), options.force);

  ModelFolder exported{describing_files(*checkpoint, job, options.dtype),
                       {},
                       {},
                       options.dtype,
                       record.tokens_are_bytes,
                       options.shard_bytes};
  std::vector<Storage> tensors = record.tensors;
  PieceReader merged;
  if (options.only_adapter) {
    for (const char* name : {"config.json", kLayerFileName}) exported.files.erase(name);
    exported.files[kAdapterConfigName] = adapter_config_of(*checkpoint, job);
  } else if (has_adapter) {
    const RunWeights weights(checkpoint);
    checkpoint->verify(Contents::kWeights);
    weights.verify_base();
    tensors = weights.merged_tensors();
    merged = weights.merged();
  }
  std::map<std::string, Storage> by_name;
  for (const Storage& tensor : tensors) {
    exported.tensors.push_back(
        {options.only_adapter ? std::string(kPeftPrefix) + name_in_memory(tensor.name) : tensor.name, tensor.shape});
    by_name[exported.tensors.back().name] = tensor;
  }
  exported.produce = [&](const NamedShape& named, const ValueSink& sink) {
    const Storage& tensor = by_name.at(named.name);
    const ValueSink checking = [&](std::span<const float> values) {
      if (options.dtype == DType::kF16) check_fits_fp16(*checkpoint, named, values);
      sink(values);
    };
    if (!merged) return checkpoint->stream(kMaster, tensor, checking);
    stream_tensor({tensor.name, {}, tensor, {}}, merged, checking);
  };
  return std::move(exported).write(folder, guard);
}

}  // namespace weft
