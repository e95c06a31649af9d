#include "model/blocks/encoder.hpp"
#include "model/families/families.hpp"

namespace weft {

ModelSpec describe_xlm_roberta(const Config& config) { return describe_as_roberta(config, "XLMRoberta", 30522); }

}  // namespace weft
