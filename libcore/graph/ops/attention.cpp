#include "graph/ops/attention.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft {
namespace {

/// One product of queries with the keys that they see.
double score_flops(const TensorType& queries, const AttentionMask& mask) {
  const auto length = static_cast<double>(queries.shape[1]);
  const double reach = mask.window > 0 ? std::min(length, static_cast<double>(mask.window)) : length;
  const double keys = reach - reach * reach / (2 * length) + (mask.is_causal ? 0 : length / 2);
  return 2 * static_cast<double>(queries.elements()) * keys;
}

}  // namespace

std::string AttentionOp::attributes() const {
  return fmt::format("scale {}{}{}{}", options.scale, options.mask.is_causal ? "" : ", both ways",
                     options.mask.window > 0 ? fmt::format(", window {}", options.mask.window) : "",
                     options.dropout > 0 ? fmt::format(", dropout {}", options.dropout) : "");
}

bool AttentionOp::takes_pitch(const Types& inputs, int operand, int64_t width) const {
  constexpr int kGradientInputs = 8;
  const int input = operand >= kGradientInputs ? operand - kGradientInputs : operand;
  return input < 3 && width == token_width(inputs[input]);
}

Signature Attention::signature(const Types& inputs) const {
  return {{"bskgd", "bskd", "bskd", "bs", "b"}, {"bskgd", "bkgs"}, {inputs.at(0).dtype, DType::kF32}, "sd"};
}

void Attention::differentiate(Gradient& gradient) const {
  Values inputs = gradient.inputs();
  inputs.insert(inputs.end(), {gradient.output(0), gradient.output(1), gradient.incoming()});
  gradient.give_in_order(gradient.emit_all(AttentionGrad(options), inputs));
}

double Attention::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 2 * score_flops(inputs[0], options.mask);
}

Signature AttentionGrad::signature(const Types& inputs) const {
  return {{"bskgd", "bskd", "bskd", "bs", "b", "bskgd", "bkgs", "bskgd"},
          {"bskgd", "bskd", "bskd"},
          std::vector(3, inputs.at(0).dtype),
          "sd"};
}

double AttentionGrad::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 5 * score_flops(inputs[0], options.mask);
}

}  // namespace weft
