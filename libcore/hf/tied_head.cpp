#include "hf/tied_head.hpp"

#include "base/error.hpp"
#include "base/json.hpp"
#include "hf/safetensors.hpp"

namespace weft {
namespace {

std::vector<float> first_values(const SafeTensor& tensor) {
  constexpr int64_t kCompared = 1 << 16;
  std::vector<float> values(tensor.dtype ? std::min(kCompared, product_of(tensor.shape)) : 0);
  if (!values.empty()) tensor.read(0, std::ssize(values), values.data());
  return values;
}

}  // namespace

std::string with_head_as_stored(const Config& config, const Path& folder) {
  if (!config.lists("model_type", "t5")) return config.text();
  std::optional<SafeTensors> stored;
  try {
    stored = open_model_weights(folder);
  } catch (const InputError&) {
    return config.text();  // whatever needs the weights refuses them
  }
  if (!stored) return config.text();
  const bool is_tied = !stored->contains("lm_head.weight") || !stored->contains("shared.weight") ||
                       first_values(stored->at("lm_head.weight")) == first_values(stored->at("shared.weight"));
  if (is_tied == config.flag("tie_word_embeddings", true)) return config.text();
  Json changed = Json::parse(config.text());
  changed["scale_decoder_outputs"] = scales_decoder_outputs(config);
  changed["tie_word_embeddings"] = is_tied;
  return changed.dump(2) + "\n";
}

}  // namespace weft
