#include "sample/trained_model.hpp"

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/export.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/run_folder.hpp"
#include "graph/ops/attention.hpp"
#include "job/read.hpp"

namespace weft {
namespace {

/// A model that started from random weights knows only the positions of its rows.
TrainedModel open_checkpoint(const Path& path, const LayerTypes& types) {
  const auto checkpoint = std::make_shared<const Checkpoint>(path);
  checkpoint->verify(Contents::kWeights);
  const RunRecord& record = checkpoint->record();
  const ModelSpec spec = describe_model(Config(record.config, path.string()), types);
  const Job job = parse_job(record.job, path);
  return {spec,
          std::max(record.is_pretrained ? spec.context : 1, std::max(record.context, job.data.seq_len.value_or(1))),
          record.tokens_are_bytes,
          weights_in(checkpoint),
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
          pretrained_weights(std::move(*stored), folder, spec, stored_tensors(build_graph(spec, {})), 0, notices),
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

bool looks_ahead(const Node& node) {
  return node.op->name() == Attention::kName && !static_cast<const Attention&>(*node.op).options.mask.is_causal;
}

}  // namespace

TrainedModel open_trained_model(const Path& path, const LayerTypes& types) {
  TrainedModel model = open_any(path, types);
  if (!model.spec.task.facts().writes_text)
    refuse("{}: is a {} model, which does not write text; export it with weft-ckpt to use it", path.string(),
           model.spec.family);
  model.can_cache = types.by_name().size() == LayerTypes().by_name().size() &&
                    std::ranges::none_of(build_graph(model.spec, {}).nodes, looks_ahead);
  return model;
}

}  // namespace weft
