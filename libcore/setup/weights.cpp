#include "setup/weights.hpp"

#include "checkpoint/initial_weights.hpp"
#include "hf/stacks.hpp"
#include "model/stored_names.hpp"

namespace weft {
namespace {

SafeTensors tensors_from_peft(const PlannedJob& planned) {
  const Path& folder = planned.job.lora.from;
  return folder.empty() ? SafeTensors() : adapter_tensors(read_peft_adapter(folder), planned.model);
}

DType common_dtype(const SafeTensors& stored) {
  std::set<DType> dtypes;
  for (const auto& [name, tensor] : stored) {
    if (tensor.dtype && !name.ends_with(kRouterBias) && !is_running_statistic(name)) dtypes.insert(*tensor.dtype);
  }
  return dtypes.size() == 1 ? *dtypes.begin() : DType::kF32;
}

}  // namespace

StartingWeights fresh_weights(const Setup& setup, std::vector<std::string>& notices) {
  const PlannedJob& planned = setup.planned;
  const ResolvedJob& job = planned.job;
  SafeTensors adapter = tensors_from_peft(planned);
  StartingWeights weights{{random_weights(job.train.seed)}};
  if (std::optional<SafeTensors> stored = open_model_weights(job.model.path)) {
    std::vector<Storage> wanted = model_tensors(planned.forward);
    std::erase_if(wanted, [&](const Storage& tensor) { return adapter.contains(tensor.name); });
    weights.dtype = common_dtype(*stored);
    weights.read = pretrained_weights(std::move(*stored), model_folder(job.model.path), planned.model, wanted,
                                      job.train.seed, notices);
    weights.is_pretrained = true;
  }
  weights.read = weights_among(std::move(adapter), std::move(weights.read));
  return weights;
}

WeightSource weights_from(const World& world, const Setup& setup, const Origin& origin, bool restarts,
                          Progress* progress) {
  const ResolvedJob& job = setup.planned.job;
  WeightSource source;
  if (keeps_structure(job, origin) && std::ranges::none_of(setup.planned.forward.parameters, &Parameter::is_of_base))
    return source;
  world.together([&] {
    const auto checkpoint = std::make_shared<const Checkpoint>(origin.path, origin.header);
    const RunWeights weights(checkpoint);
    const auto beat = [progress] {
      if (progress != nullptr) progress->beat();
    };
    weights.verify_base(world.rank(), world.size(), beat);
    if (keeps_structure(job, origin)) {
      // What was trained is in fp32, and joins the base unless it is an adapter.
      source = {restarts ? weights.latest() : weights.at_start(),
                restarts && job.lora.rank == 0 ? DType::kF32 : weights.base_dtype()};
      return;
    }
    const std::vector<Storage>& tensors = checkpoint->record().tensors;
    for (size_t i = world.rank(); i < tensors.size(); i += world.size())
      checkpoint->stream(kMaster, tensors[i], [&](std::span<const float> /*values*/) { beat(); });
    source.read = weights_among(
        tensors_from_peft(setup.planned), [merged = weights.merged(), random = random_weights(job.train.seed)](
                                              const Parameter& parameter, const Piece& piece, std::span<float> values) {
          (is_adapter_tensor(parameter.storage.name) ? random : merged)(parameter, piece, values);
        });
  });
  return source;
}

}  // namespace weft
