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
  const bool is_piece = options.queries == Queries::kEarly || options.queries == Queries::kLate;
  if (is_piece && options.dropout > 0) return "cuDNN takes no dropout on a piece of a row";
  if (options.shaping.cap > 0) return "cuDNN's kernels for causal rows have no soft cap";
  if (options.shaping.has_table && (options.packed || target.deterministic || queries.shape[1] % 8 != 0))
    return "cuDNN takes biases by distance only on plain rows of a multiple of 8 tokens, without train.deterministic";
  // It works out the slopes from the heads that it is given.
  if (options.shaping.alibi_heads > 0 &&
      (options.shaping.alibi_heads != queries.shape[2] || options.queries != Queries::kAll))
    return "cuDNN takes ALiBi only with all of a layer's heads and a whole row";
  if (!options.packed) return {};
  // In these cases its workspace would have room for a whole row for each document.
  if (target.deterministic) return "cuDNN's deterministic gradient needs too much memory for packed rows";
  if (width % 16 != 0) return "cuDNN takes packed rows only with heads whose width is a multiple of 16";
  return is_data_centre_card ? "" : "cuDNN takes packed rows only on Hopper and later data-centre cards";
}

}  // namespace weft
