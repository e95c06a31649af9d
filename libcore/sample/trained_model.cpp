#include "sample/trained_model.hpp"

#include "checkpoint/base.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/export.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/merging.hpp"
#include "checkpoint/run_folder.hpp"
#include "graph/ops/attention.hpp"
#include "hf/cache.hpp"
#include "job/read.hpp"
#include "model/stored_names.hpp"

namespace weft {
namespace {

/// Of an encoder-decoder's source, and of its answer. Its biases serve any distance.
constexpr int64_t kLongestWithSource = 1 << 14;

/// A model that started from random weights knows only the positions of its rows.
TrainedModel open_checkpoint(const Path& path, const LayerTypes& types) {
  const auto checkpoint = std::make_shared<const Checkpoint>(path);
  checkpoint->verify(Contents::kWeights);
  const RunRecord& record = checkpoint->record();
  const ModelSpec spec = describe_model(Config(record.config, path.string()), types);
  const Job job = parse_job(record.job, path);
  PieceReader weights = weights_in(checkpoint);
  if (job.lora.rank > 0) {
    const RunWeights with_base(checkpoint);
    with_base.verify_base();
    weights = with_base.merged();
  }
  return {spec,
          std::max(record.is_pretrained ? spec.context : 1, std::max(record.context, job.data.seq_len.value_or(1))),
          record.tokens_are_bytes,
          weights,
          // A template from a file is among the record's files.
          {record.files, path.string(), ChatSettings({job.data.chat_template.choice}, "")},
          stop_tokens_of(record)};
}

TrainedModel open_model(const Path& path, const LayerTypes& types) {
  const Config config = Config::read(path);
  const ModelSpec spec = describe_model(config, types);
  const Path folder = model_folder(path);
  std::optional<SafeTensors> stored = open_model_weights(path);
  if (!stored)
    refuse("{}: has no weights to sample from; name a run's folder, or a model with safetensors", folder.string());
  std::vector<std::string> notices;
  return {spec,
          spec.context,
          takes_bytes(path, spec),
          pretrained_weights(std::move(*stored), folder, spec, model_tensors(build_graph(spec, {})), 0, notices),
          {read_companion_files(folder), folder.string(), {}},
          stop_tokens_in(config.text())};
}

TrainedModel open_any(const Path& path, const LayerTypes& types) {
  const bool has_model = is_present(path / "config.json") || is_present(path / kLayerFileName);
  if (path.extension() == ".toml" || (has_model && checkpoint_steps(path).empty())) return open_model(path, types);
  try {
    return open_checkpoint(checkpoints_at(path).back(), types);
  } catch (const DamagedCheckpoint& damage) {
    damage.refuse_with_remedy();
  }
}

void merge_adapter(const PeftAdapter& peft, TrainedModel& model) {
  SafeTensors stored = adapter_tensors(peft, model.spec);
  std::vector<Storage> tensors;
  for (const auto& [name, tensor] : stored) tensors.push_back({name, tensor.shape});
  model.weights = with_adapter_merged(weights_among(std::move(stored), model.weights), tensors,
                                      adapter_in(peft, model.spec).scale());
  // It may have been trained with another template, or other stop tokens, than its base has.
  if (CompanionFiles files = read_companion_files(peft.folder); files.contains(kTokenizerName))
    model.coding = {std::move(files), peft.folder.string(), {}};
}

bool needs_whole_text(const Node& node) {
  const auto* attention = dynamic_cast<const Attention*>(node.op.get());
  return attention != nullptr && (!attention->options.mask.is_causal || attention->options.shaping.has_table);
}

}  // namespace

TrainedModel open_trained_model(const Path& path, const LayerTypes& types, const Path& adapter) {
  if (is_present(path / kAdapterConfigName) && !is_present(path / "config.json")) {
    const std::string base = read_peft_adapter(path).base_name;
    if (base.empty() || !adapter.empty())
      refuse("{}: is an adapter; name the model that it adapts, and give this folder in --adapter", path.string());
    const Path found = path_or_hub_model(base, "the model that " + path.string() + " adapts");
    if (is_present(found / kAdapterConfigName) && !is_present(found / "config.json"))
      refuse("{}: names another adapter as its base; name the model, and give this folder in --adapter", path.string());
    return open_trained_model(found, types, path);
  }
  TrainedModel model = open_any(path, types);
  if (!adapter.empty()) merge_adapter(read_peft_adapter(adapter), model);
  if (model.spec.task.facts().has_source) model.window = kLongestWithSource;
  if (!model.spec.task.facts().writes_text && !model.spec.task.facts().has_source)
    refuse("{}: is a {} model, which does not write text; export it with weft-ckpt to use it", path.string(),
           model.spec.family);
  model.can_cache = types.by_name().size() == LayerTypes().by_name().size() &&
                    std::ranges::none_of(build_graph(model.spec, {}).nodes, needs_whole_text);
  return model;
}

}  // namespace weft
