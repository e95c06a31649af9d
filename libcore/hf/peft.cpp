#include "hf/peft.hpp"

#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "hf/config.hpp"

namespace weft {
namespace {

/// PEFT leaves each further feature off with null, false or an empty value. So any other value of a key that is not
/// listed here asks for something, even in a later release of PEFT.
void check_is_plain_lora(const Config& config, const Json& keys) {
  static const std::set<std::string> kKnown{"auto_mapping",
                                            "base_model_name_or_path",
                                            "bias",
                                            "fan_in_fan_out",
                                            "inference_mode",
                                            "init_lora_weights",
                                            "lora_alpha",
                                            "lora_dropout",
                                            "megatron_core",
                                            "modules_to_save",
                                            "peft_type",
                                            "peft_version",
                                            "qalora_group_size",
                                            "r",
                                            "revision",
                                            "runtime_config",
                                            "target_modules",
                                            "task_type"};
  config.allow_only("peft_type", {R"("LORA")"});
  config.allow_only("bias", {R"("none")"});
  // The others change the base model's weights.
  config.allow_only("init_lora_weights", {"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"});
  for (const auto& [key, value] : keys.items()) {
    if (!kKnown.contains(key) && !value.empty() && value != false)
      config.reject(
          key, "is a setting of PEFT's that weft lacks; merge the adapter in PEFT, and name that model in model.path");
  }
}

std::vector<std::string> names_at(const Config& config, const Json& keys, const std::string& key) {
  if (!config.has(key)) return {};
  const Json& list = keys.at(key);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
    config.reject(key, "must be a list of modules' names");
  auto names = list.get<std::vector<std::string>>();
  std::ranges::sort(names);  // PEFT writes a set, in any order
  return names;
}

}  // namespace

PeftAdapter read_peft_adapter(const Path& folder) {
  const Path file = folder / kAdapterConfigName;
  if (!is_present(file))
    refuse("{}: has no {}; name a folder that PEFT or weft-ckpt export --adapter wrote", folder.string(),
           kAdapterConfigName);
  if (!is_present(folder / kAdapterWeightsName))
    refuse("{}: has no {}; save the adapter again with safe_serialization=True", folder.string(), kAdapterWeightsName);
  const Config config(read_text_file(file, "the adapter's config", kMostConfigBytes), file.string());
  const Json keys = parse_json(config.text(), file.string());
  check_is_plain_lora(config, keys);
  const bool has_pattern = keys.value("target_modules", Json()).is_string();
  PeftAdapter adapter{folder,
                      config.integer("r", 8, 1, kMostAdapterRank),
                      config.positive("lora_alpha", 8),
                      config.number("lora_dropout", 0, 0, 0.999),
                      has_pattern ? std::vector<std::string>() : names_at(config, keys, "target_modules"),
                      names_at(config, keys, "modules_to_save"),
                      config.has("base_model_name_or_path") ? config.words("base_model_name_or_path") : "",
                      {}};
  for (const auto& [name, tensor] : open_safetensors(folder / kAdapterWeightsName))
    adapter.tensors[name.substr(name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0)] = tensor;
  return adapter;
}

}  // namespace weft
