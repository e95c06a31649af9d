#include "model/stored_names.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "hf/stacks.hpp"

namespace weft {

SafeTensors::const_iterator find_stored(const SafeTensors& stored, const std::string& name, const ModelSpec& model) {
  std::vector<std::string> spellings{name, name_in_memory(name)};
  if (name.ends_with("LayerNorm.weight")) spellings.push_back(name.substr(0, name.rfind('.')) + ".gamma");
  if (name.ends_with("LayerNorm.bias")) spellings.push_back(name.substr(0, name.rfind('.')) + ".beta");
  for (const std::string& spelling : spellings) {
    auto found = stored.find(spelling);
    if (found == stored.end() && name.starts_with(model.base_prefix))
      found = stored.find(spelling.substr(model.base_prefix.size()));
    if (found != stored.end()) return found;
  }
  return stored.end();
}

void stack_experts(SafeTensors& stored, const std::vector<Storage>& wanted, const ModelSpec& model) {
  for (const Storage& tensor : wanted) {
    stack_members(stored, tensor.name);
    if (tensor.name.starts_with(model.base_prefix)) stack_members(stored, tensor.name.substr(model.base_prefix.size()));
  }
}

std::set<std::string> new_heads(const SafeTensors& stored, const ModelSpec& model,
                                const std::vector<Storage>& tensors) {
  std::set<std::string> names;
  for (const std::string& prefix : model.head_prefixes) {
    std::set<std::string> own;
    bool has_any = false;
    for (const Storage& wanted : tensors) {
      if (!wanted.name.starts_with(prefix)) continue;
      own.insert(wanted.name);
      const auto found = find_stored(stored, wanted.name, model);
      has_any = has_any || (found != stored.end() && found->second.shape == wanted.shape);
    }
    if (!has_any) names.merge(own);
  }
  return names;
}

void check_stored(const SafeTensor& tensor, const Storage& wanted, std::string_view remedy) {
  if (tensor.shape != wanted.shape) {
    const NamedShape own = members_of(NamedShape{wanted.name, wanted.shape}).front();
    refuse("{}: {} has shape {}, but the model has {}; {}", tensor.file->path().string(), own.name,
           excerpt(to_string((tensor.members.empty() ? tensor : tensor.members.front()).shape)), to_string(own.shape),
           remedy);
  }
  if (!tensor.dtype) {
    refuse("{}: {} is {}; use weights in F32, BF16 or F16", tensor.file->path().string(), wanted.name,
           excerpt(tensor.dtype_name));
  }
}

/// PEFT passes over a name that matches nothing, so only those that have tensors count.
Adapter adapter_in(const PeftAdapter& peft, const ModelSpec& model) {
  Adapter adapter{peft.rank, peft.alpha, peft.dropout, peft.targets, peft.modules_to_save, true};
  std::vector<std::string> adapted, modules;
  for (const Storage& tensor : model_tensors(build_graph(model, {}))) {
    if (tensor.shape.size() < 2) continue;
    const std::string& module = modules.emplace_back(tensor.name.substr(0, tensor.name.rfind('.')));
    if (find_stored(peft.tensors, members_of(module + kAdapterA).front(), model) != peft.tensors.end())
      adapted.push_back(module);
  }
  if (adapted.empty())
    refuse("{}: adapts no layer of this {}; use the model that it was trained on", peft.folder.string(), model.family);
  // A stack is adapted whole, so its first expert's name stands for it.
  for (std::string& target : adapter.targets) {
    for (const std::string& module : adapted) {
      if (target == members_of(module).front()) target = module;
    }
  }
  std::erase_if(adapter.targets, [&](const std::string& target) {
    return std::ranges::none_of(modules, [&](const std::string& module) { return names_module(target, module); });
  });
  if (adapter.targets.empty()) adapter.targets = adapted;
  std::erase_if(adapter.modules_to_save, [&](const std::string& module) {
    return std::ranges::none_of(peft.tensors, [&](const auto& entry) { return lies_within(entry.first, module); });
  });
  return adapter;
}

SafeTensors adapter_tensors(const PeftAdapter& peft, const ModelSpec& model) {
  constexpr const char* kRemedy = "use the model that it was trained on";
  const Path file = peft.folder / kAdapterWeightsName;
  SafeTensors left = peft.tensors;
  SafeTensors matched;
  std::vector<Storage> tensors = stored_tensors(build_graph(model, {.adapter = adapter_in(peft, model)}));
  std::erase_if(tensors, [](const Storage& tensor) { return tensor.name.ends_with(kPickShares); });
  stack_experts(left, tensors, model);
  for (const Storage& wanted : tensors) {
    const auto found = find_stored(left, wanted.name, model);
    if (found == left.end() && is_running_statistic(wanted.name)) continue;  // PEFT itself saves none
    if (found == left.end()) refuse("{}: lacks {}, which its config asks for; {}", file.string(), wanted.name, kRemedy);
    check_stored(found->second, wanted, kRemedy);
    matched[wanted.name] = left.extract(found).mapped();
  }
  if (!left.empty())
    refuse(
        "{}: has {}, which is not of a linear layer that weft adapts in this model; {}, or merge the adapter in PEFT",
        file.string(), excerpt(left.begin()->first), kRemedy);
  return matched;
}

}  // namespace weft
