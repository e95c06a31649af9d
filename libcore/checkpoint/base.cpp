#include "checkpoint/base.hpp"

#include <set>

#include "checkpoint/initial_weights.hpp"
#include "checkpoint/merging.hpp"
#include "checkpoint/run_folder.hpp"
#include "hf/stacks.hpp"
#include "job/read.hpp"

namespace weft {
namespace {

constexpr const char* kBaseRemedy = "restore that folder, which belongs with the checkpoints, from a copy of the run";

}  // namespace

void write_base(const Path& run, const Graph& graph, const Adapter& adapter, const WeightSource& source,
                OutputGuard& guard, RunRecord& record) {
  std::map<std::string, const Parameter*> parameters;
  ModelFolder folder{files_of(record), {}, {}, source.dtype, record.tokens_are_bytes};
  for (const Parameter& parameter : graph.parameters) {
    const Storage& tensor = parameter.storage;
    if (parameter.is_of_base && parameters.emplace(tensor.name, &parameter).second)
      folder.tensors.push_back(
          {tensor.name, tensor.shape, is_adapter_tensor(tensor.name) || adapter.saves(tensor.name)});
  }
  if (parameters.empty()) return;
  record.base.clear();
  folder.produce = [&](const NamedShape& tensor, const ValueSink& sink) {
    const Parameter& parameter = *parameters.at(tensor.name);
    record.base.push_back({tensor.name, stream_tensor(parameter, source.read, sink), parameter.storage.is_in_by_out});
  };
  std::move(folder).write(base_folder(run), guard);
}

RunWeights::RunWeights(std::shared_ptr<const Checkpoint> checkpoint)
    : checkpoint_(std::move(checkpoint)), folder_(base_folder_of(checkpoint_->path())) {
  if (checkpoint_->record().base.empty()) return;
  SafeTensors stored = (is_folder(folder_) ? open_model_weights(folder_) : std::nullopt).value_or(SafeTensors());
  for (const BaseTensor& tensor : checkpoint_->record().base) {
    stack_members(stored, tensor.name);
    const auto found = stored.find(tensor.name);
    if (found == stored.end() || !found->second.dtype || found->second.shape.empty() ||
        found->second.shape.size() > kMostStoredDims)
      refuse("{}: needs {} from {}, which {}; {}", checkpoint_->path().string(), tensor.name, folder_.string(),
             stored.empty() ? "is gone" : "lacks it", kBaseRemedy);
    base_.insert(*found);
  }
}

void RunWeights::verify_base(int share, int shares, const std::function<void()>& beat) const {
  const std::vector<BaseTensor>& listed = checkpoint_->record().base;
  const PieceReader read = at_start();
  for (size_t i = share; i < listed.size(); i += shares) {
    const std::string& name = listed[i].name;
    const uint64_t found =
        stream_tensor({name, {}, {name, base_.at(name).shape}, {}}, read, [&](std::span<const float> /*values*/) {
          if (beat) beat();
        });
    if (found != listed[i].checksum)
      refuse("{}: {} is not what {} was trained with; {}", folder_.string(), name, checkpoint_->path().string(),
             kBaseRemedy);
  }
}

PieceReader RunWeights::latest() const {
  SafeTensors frozen = base_;
  for (const Storage& tensor : checkpoint_->record().tensors) frozen.erase(tensor.name);
  return weights_among(std::move(frozen), weights_in(checkpoint_));
}

PieceReader RunWeights::at_start() const { return weights_among(base_, weights_in(checkpoint_)); }

PieceReader RunWeights::merged() const {
  const RunRecord& record = checkpoint_->record();
  const Adapter adapter = parse_job(record.job, "the checkpoint's job").lora;
  return adapter.rank == 0 ? latest() : with_adapter_merged(latest(), record.tensors, adapter.scale());
}

std::vector<Storage> RunWeights::merged_tensors() const {
  std::vector<Storage> tensors;
  std::set<std::string> seen;
  const auto add = [&](Storage tensor) {
    if (is_of_model(tensor.name) && seen.insert(tensor.name).second) tensors.push_back(std::move(tensor));
  };
  for (const BaseTensor& own : checkpoint_->record().base)
    add({.name = own.name, .shape = base_.at(own.name).shape, .is_in_by_out = own.is_in_by_out});
  std::ranges::for_each(checkpoint_->record().tensors, add);
  return tensors;
}

DType RunWeights::base_dtype() const {
  const std::vector<BaseTensor>& listed = checkpoint_->record().base;
  return listed.empty() ? DType::kF32 : base_.at(listed.back().name).dtype.value();
}

}  // namespace weft
