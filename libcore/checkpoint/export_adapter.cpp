#include "checkpoint/export_adapter.hpp"

#include <cmath>
#include <set>

#include "base/json.hpp"
#include "checkpoint/initial_weights.hpp"
#include "checkpoint/run_folder.hpp"
#include "hf/cache.hpp"
#include "hf/stacks.hpp"

namespace weft {
namespace {

/// The last parts of the adapted modules' names, unless those would match other modules too.
std::set<std::string> target_modules(const RunRecord& record) {
  std::set<std::string> adapted, ends;
  for (const Storage& tensor : record.tensors) {
    if (!tensor.name.ends_with(kAdapterA)) continue;
    const std::string module = name_in_memory(tensor.name.substr(0, tensor.name.rfind(kAdapterA)));
    adapted.insert(module);
    ends.insert(module.substr(module.rfind('.') + 1));
  }
  const auto is_overmatched = [&](const std::string& tensor) {
    const std::string module = name_in_memory(tensor.substr(0, tensor.rfind('.')));
    return !adapted.contains(module) && ends.contains(module.substr(module.rfind('.') + 1));
  };
  if (std::ranges::none_of(record.base, is_overmatched, &BaseTensor::name) &&
      std::ranges::none_of(record.tensors, is_overmatched, &Storage::name))
    return ends;
  std::set<std::string> whole_names;
  for (const std::string& module : adapted)
    std::ranges::copy(members_of(module), std::inserter(whole_names, whole_names.end()));
  return whole_names;
}

/// For a classifier of texts, PEFT expects the head in the adapter.
Json task_type(const Task& task, const Adapter& adapter) {
  if (task.facts().writes_text) return "CAUSAL_LM";
  if (task.facts().has_source) return "SEQ_2_SEQ_LM";
  return task.facts().labels_rows && !task.reads_images() && !adapter.modules_to_save.empty() ? Json("SEQ_CLS")
                                                                                              : Json();
}

/// The model that the run started from, if that is still as it was; otherwise the run's own copy.
std::string base_name(const Checkpoint& checkpoint, const Job& job) {
  const uint64_t then = checkpoint.record().weights_checksum;
  if (then == 0 || starting_weights_checksum(job.model.path, Unreadable::kCountsAsNone) != then)
    return base_folder_of(checkpoint.path()).string();
  return hub_id_of(job.model.path).value_or(job.model.path.string());
}

}  // namespace

std::string adapter_config_of(const Checkpoint& checkpoint, const Job& job) {
  const RunRecord& record = checkpoint.record();
  const Adapter& adapter = job.lora;
  const Config config(record.config, checkpoint.path().string());
  const Json task = config.is_layer_file() ? Json() : task_type(describe_model(config).task, adapter);
  return Json({{"peft_type", "LORA"},
               {"task_type", task},
               {"base_model_name_or_path", base_name(checkpoint, job)},
               {"r", adapter.rank},
               {"lora_alpha", adapter.alpha == std::floor(adapter.alpha) && adapter.alpha < 1e15
                                  ? Json(std::llround(adapter.alpha))
                                  : Json(adapter.alpha)},
               {"lora_dropout", adapter.dropout},
               {"target_modules", target_modules(record)},
               {"modules_to_save", adapter.modules_to_save.empty() ? Json() : Json(adapter.modules_to_save)},
               {"fan_in_fan_out", std::ranges::any_of(record.base, &BaseTensor::is_in_by_out)},
               {"bias", "none"},
               {"inference_mode", true}})
             .dump(2, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace weft
