#include "model/blocks/decoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_mistral(const Config& config) {
  config.allow_only("layer_types");  // with it, Transformers builds another family
  Decoder mistral(config,
                  {.class_prefix = "Mistral", .vocabulary = 32000, .inner = 14336, .context = 131072, .kv_heads = 8});
  mistral.windows.assign(mistral.blocks, read_window(config));
  return mistral.describe();
}

}  // namespace weft
