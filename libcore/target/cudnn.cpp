#include "target/cudnn.hpp"

namespace weft {

std::string_view cudnn_refusal(const AttentionOptions& options, const TensorType& queries, const Target& target,
                               double capability) {
  const int64_t width = queries.shape[4];
  const bool is_data_centre_card = capability >= kHopper && capability < 12;
  if (!target.cudnn) return "train.cudnn is off";
  if (queries.dtype != DType::kBF16) return "cuDNN takes only bf16";
  if (queries.shape[1] == 1 || options.dropout >= 1) return "cuDNN takes neither rows of one token nor dropout of 1";
  if (width % 8 != 0 || width > (capability >= kHopper ? 256 : 128))
    return "cuDNN takes only heads whose width is a multiple of 8, up to 256 (128 before Hopper)";
  if (options.mask.window > 0 && options.dropout > 0) return "cuDNN takes no window with dropout";
  if (!options.packed) return {};
  // In these cases its workspace would have room for a whole row for each document.
  if (target.deterministic) return "cuDNN's deterministic gradient needs too much memory for packed rows";
  if (width % 16 != 0) return "cuDNN takes packed rows only with heads whose width is a multiple of 16";
  return is_data_centre_card ? "" : "cuDNN takes packed rows only on Hopper and later data-centre cards";
}

}  // namespace weft
