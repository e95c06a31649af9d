#include "graph/ops/attention.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft {
namespace {

/// One product of queries with the keys that they see.
double score_flops(const TensorType& queries, const Sight& sight) {
  const auto length = static_cast<double>(queries.shape[1]);
  const double reach = sight.window > 0 ? std::min(length, static_cast<double>(sight.window)) : length;
  const double keys = reach - reach * reach / (2 * length) + (sight.is_causal ? 0 : length / 2);
  return 2 * static_cast<double>(queries.elements()) * keys;
}

}  // namespace

std::string AttentionOp::attributes() const {
  return fmt::format("scale {}{}{}{}", options.scale, options.sight.is_causal ? "" : ", both ways",
                     options.sight.window > 0 ? fmt::format(", window {}", options.sight.window) : "",
                     options.dropout > 0 ? fmt::format(", dropout {}", options.dropout) : "");
}

bool AttentionOp::takes_pitch(const Types& inputs, int operand, int64_t width) const {
  constexpr int kGradientInputs = 8;
  const int input = operand >= kGradientInputs ? operand - kGradientInputs : operand;
  return input < 3 && width == token_width(inputs[input]);
}

std::string_view AttentionOp::cudnn_refusal(const TensorType& queries, const Target& target, double capability) const {
  const int64_t width = queries.shape[4];
  const bool is_data_centre_card = capability >= kHopper && capability < 12;
  if (!target.cudnn) return "train.cudnn is off";
  if (queries.dtype != DType::kBF16) return "cuDNN takes only bf16";
  if (queries.shape[1] == 1 || options.dropout >= 1) return "cuDNN takes neither rows of one token nor dropout of 1";
  if (width % 8 != 0 || width > (capability >= kHopper ? 256 : 128))
    return "cuDNN takes only heads whose width is a multiple of 8, up to 256 (128 before Hopper)";
  if (options.sight.window > 0 && options.dropout > 0) return "cuDNN takes no window with dropout";
  if (!options.packed) return {};
  // In these cases its workspace would have room for a whole row for each document.
  if (target.deterministic) return "cuDNN's deterministic gradient needs too much memory for packed rows";
  if (width % 16 != 0) return "cuDNN takes packed rows only with heads whose width is a multiple of 16";
  return is_data_centre_card ? "" : "cuDNN takes packed rows only on Hopper and later data-centre cards";
}

int64_t AttentionOp::workspace(const Types& inputs, const Target& target) const {
  const Shape& queries = inputs[0].shape;
  if (target.is_gpu()) {
    // Each token's range of keys, a sum for each query, and room for cuDNN's counters and lengths.
    const int64_t tokens = queries[0] * queries[1];
    const int64_t bytes = 4 * tokens * (2 + queries[2] * queries[3]) + 4 * queries[0] + (1 << 20);
    // Packed, each token may be a document with a length and offsets, and cuDNN has the log-sum-exps in its own order.
    return bytes + (options.packed && suits_cudnn(inputs[0], target) ? tokens * (80 + 4 * queries[2] * queries[3]) : 0);
  }
  // A thread holds one head's keys, values and their gradients, five tiles of queries, and two of scores.
  const int64_t width = round_up(queries[4], kAttentionWidthMultiple);
  const int64_t floats =
      (4 * round_up(queries[1], kAttentionTile) + 5 * kAttentionTile) * width + 2 * kAttentionTile * kAttentionTile;
  return target.threads * floats * size_of(DType::kF32);
}

Signature Attention::signature(const Types& inputs) const {
  return {{"bskgd", "bskd", "bskd", "bs", "b"}, {"bskgd", "bkgs"}, {inputs.at(0).dtype, DType::kF32}, "sd"};
}

void Attention::differentiate(Gradient& gradient) const {
  Values inputs = gradient.inputs();
  inputs.insert(inputs.end(), {gradient.output(0), gradient.output(1), gradient.incoming()});
  const Values terms = gradient.emit_all(AttentionGrad(options), inputs);
  for (int i = 0; i < count_of(terms); ++i) gradient.give(i, terms[i]);
}

double Attention::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 2 * score_flops(inputs[0], options.sight);
}

Signature AttentionGrad::signature(const Types& inputs) const {
  return {{"bskgd", "bskd", "bskd", "bs", "b", "bskgd", "bkgs", "bskgd"},
          {"bskgd", "bskd", "bskd"},
          std::vector(3, inputs.at(0).dtype),
          "sd"};
}

int64_t AttentionGrad::workspace(const Types& inputs, const Target& target) const {
  const int64_t bytes = AttentionOp::workspace(inputs, target);
  if (!suits_cudnn(inputs[0], target)) return bytes;
  // A login node cannot ask cuDNN, so this is a budget: four fp32 copies of the padded queries, for the three gradients
  // and one to spare, and the scores' gradient in bf16 for its deterministic kernel. Packed rows need a fifth, since
  // its sums for the queries then have the stride of the merged buffer.
  const Shape& queries = inputs[0].shape;
  const int64_t length = round_up(queries[1], 128);
  const int64_t per_query =
      (options.packed ? 20 : 16) * round_up(queries[4], 64) + (target.deterministic ? 2 * length : 0);
  return bytes + queries[0] * queries[2] * queries[3] * length * per_query;
}

double AttentionGrad::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 5 * score_flops(inputs[0], options.sight);
}

}  // namespace weft
