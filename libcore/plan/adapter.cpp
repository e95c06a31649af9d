#include "plan/adapter.hpp"

#include "base/text.hpp"
#include "hf/stacks.hpp"
#include "job/keys.hpp"
#include "model/stored_names.hpp"

namespace weft {
namespace {

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

bool has_dimension(const Parameter& parameter, std::string_view name) {
  return std::ranges::count(parameter.dims, name, &NamedSize::name) > 0;
}

void check_keys_are_unused(const Job& job) {
  const auto usual = settings_of(Job());
  for (const auto& [key, value] : settings_of(job)) {
    if (key.starts_with("lora.") && value != usual.at(key))
      job.reject(key, "is for an adapter; set lora.rank, or remove it");
  }
}

void take_settings_from_peft(Job& job, const ModelSpec& model) {
  if (!is_present(job.lora.from)) job.reject("lora.from", "does not exist; name an adapter's folder");
  const PeftAdapter peft = read_peft_adapter(job.lora.from);
  Adapter found = adapter_in(peft, model);
  adapter_tensors(peft, model);
  Job::Lora& lora = job.lora;
  const auto check = [&](const char* key, bool differs, const auto& theirs) {
    if (differs) job.reject(key, fmt::format("disagrees with lora.from, which has {}; remove it", theirs));
  };
  check("lora.rank", lora.rank > 0 && lora.rank != found.rank, found.rank);
  check("lora.alpha", lora.alpha > 0 && lora.alpha != found.alpha, found.alpha);
  check("lora.targets", !lora.targets.empty() && !std::ranges::is_permutation(lora.targets, found.targets),
        excerpt(join(found.targets, ", ")));
  if (job.sets("lora.dropout") || job.compares_pairs()) found.dropout = lora.dropout;
  for (const std::string& module : lora.modules_to_save) {
    if (std::ranges::count(found.modules_to_save, module) == 0) found.modules_to_save.push_back(module);
  }
  static_cast<Adapter&>(lora) = found;
}

/// A head that starts from random values must be in the adapter, or nobody else could load it.
void add_heads(Job& job, const ModelSpec& model, const Graph& plain) {
  const std::optional<SafeTensors> stored =
      model.head_prefixes.empty() ? std::nullopt : open_model_weights(job.model.path);
  const std::set<std::string> fresh =
      stored ? new_heads(*stored, model, model_tensors(plain)) : std::set<std::string>();
  for (const Parameter& parameter : plain.parameters) {
    const std::string& name = parameter.storage.name;
    // PEFT saves the whole of each module whose name ends so.
    const std::string outermost = name.substr(0, name.find('.'));
    const bool is_classifier = model.task.facts().labels_rows && outermost.ends_with("classifier");
    const bool classifies = job.lora.from.empty() && (is_classifier || has_dimension(parameter, "labels"));
    if ((classifies || fresh.contains(name)) && !job.lora.saves(name))
      job.lora.modules_to_save.push_back(is_classifier ? outermost : module_of(name));
  }
}

void check_names(const Job& job, const ModelSpec& model, const Graph& plain) {
  const auto adapted_by = [&](const std::vector<std::string>& targets) {
    Adapter adapter = job.lora;
    adapter.targets = targets;
    std::vector<std::string> modules;
    for (const Storage& tensor : stored_tensors(build_graph(model, {.adapter = adapter}))) {
      if (tensor.name.ends_with(kAdapterA)) modules.push_back(module_of(module_of(tensor.name)));
    }
    return modules;
  };
  const std::vector<std::string> adapted = adapted_by(job.lora.targets);
  for (const std::string& target : job.lora.targets) {
    if (std::ranges::any_of(adapted, [&](const std::string& module) { return names_module(target, module); })) continue;
    std::set<std::string> ends;
    for (const std::string& module : adapted_by({})) ends.insert(module.substr(module.rfind('.') + 1));
    job.reject("lora.targets", fmt::format("has {}, which names no linear layer that weft can adapt; use {}",
                                           excerpt(target), alternatives(ends)));
  }
  const auto is_stack = [](const std::string& module) { return members_of(module).front() != module; };
  if (job.lora.dropout > 0 && std::ranges::any_of(adapted, is_stack))
    job.reject("lora.dropout",
               "is not for experts' adapters; set it to 0, or name only attention's layers in lora.targets");
  if (adapted.empty()) job.reject("lora.rank", "finds no linear layer to adapt; thaw one, or remove it");
  for (const std::string& module : job.lora.modules_to_save) {
    const auto is_within = [&](const Parameter& parameter) { return lies_within(parameter.storage.name, module); };
    if (std::ranges::none_of(plain.parameters, is_within))
      job.reject(
          "lora.modules_to_save",
          fmt::format("has {}, which names no module; weft-plan sharding lists the model's tensors", excerpt(module)));
    // PEFT would untie it from the head.
    if (std::ranges::any_of(plain.parameters,
                            [&](const Parameter& own) { return is_within(own) && has_dimension(own, "vocab"); }))
      job.reject("lora.modules_to_save", fmt::format("needs {}, but weft trains no embedding or language-model head "
                                                     "beside an adapter; train the whole model instead",
                                                     module));
  }
}

}  // namespace

void resolve_adapter(Job& job, const ModelSpec& model) {
  Job::Lora& lora = job.lora;
  if (job.compares_pairs() && lora.dropout > 0)
    job.reject("lora.dropout", "is not for DPO, which has no dropout; remove it");
  if (lora.is_inherited) return;
  if (lora.rank == 0 && lora.from.empty()) return check_keys_are_unused(job);
  if (lora.targets == std::vector<std::string>{"all-linear"}) lora.targets.clear();
  if (!lora.from.empty()) take_settings_from_peft(job, model);
  if (lora.alpha == 0) lora.alpha = 2 * static_cast<double>(lora.rank);
  const Graph plain = build_graph(model, {});
  add_heads(job, model, plain);
  check_names(job, model, plain);
}

}  // namespace weft
