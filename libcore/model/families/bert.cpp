#include "model/blocks/encoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_bert(const Config& config) {
  return Encoder(config, {.class_prefix = "Bert", .vocabulary = 30522, .padding_token = 0}).describe();
}

}  // namespace weft
