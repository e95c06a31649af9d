#include "graph/ops/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/lists.hpp"

namespace weft {
namespace {

/// One product of queries with the keys that they see. A rank's two pieces count alike, at the whole row's mean.
double score_flops(const Types& inputs, const AttentionMask& mask) {
  const auto length = static_cast<double>(inputs[1].shape[1]);
  const double reach = mask.window > 0 ? std::min(length, static_cast<double>(mask.window)) : length;
  const double keys = reach - reach * reach / (2 * length) + (mask.is_causal ? 0 : length / 2);
  return 2 * static_cast<double>(inputs[0].elements()) * keys;
}

/// In the graph the queries are all the tokens, so the keys have their factor, and only context axes split it.
Signature over_keys(Signature signature, const AttentionOptions& options) {
  signature.whole = "stdur";
  signature.context = 's';
  if (options.shaping.has_table) signature.inputs.insert(signature.inputs.end(), {"uk", "r"});
  if (options.queries != Queries::kAll) return signature;
  for (std::vector<std::string>* operands : {&signature.inputs, &signature.outputs}) {
    for (std::string& factors : *operands) std::ranges::replace(factors, 't', 's');
  }
  return signature;
}

}  // namespace

std::string AttentionOp::attributes() const {
  return fmt::format(
      "scale {}{}{}{}{}{}", options.scale, options.shaping.text(), options.mask.is_causal ? "" : ", both ways",
      options.mask.window > 0 ? fmt::format(", window {}", options.mask.window) : "",
      options.dropout > 0 ? fmt::format(", dropout {}", options.dropout) : "",
      std::array{"", ", early piece", ", late piece", ", across"}.at(static_cast<size_t>(options.queries)));
}

bool AttentionOp::takes_pitch(const Types& inputs, int operand, int64_t width) const {
  const int input =
      operand >= count_of(inputs) && name() == AttentionGrad::kName ? operand - count_of(inputs) : operand;
  return input < 3 && width == token_width(inputs[input]);
}

Signature Attention::signature(const Types& inputs) const {
  return over_keys({{"bskgd", "btkd", "btkd", "bt", "b"}, {"bskgd", "bkgs"}, {inputs.at(0).dtype, DType::kF32}},
                   options);
}

void Attention::differentiate(Gradient& gradient) const {
  Values inputs = gradient.inputs();
  constexpr int kTable = 5;
  inputs.insert(inputs.begin() + kTable, {gradient.output(0), gradient.output(1), gradient.incoming()});
  const Values gradients = gradient.emit_all(AttentionGrad(options), inputs);
  gradient.give_in_order({gradients[0], gradients[1], gradients[2]});
  if (options.shaping.has_table) gradient.give(kTable, gradients[3]);
}

double Attention::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 2 * score_flops(inputs, options.mask);
}

Signature AttentionGrad::signature(const Types& inputs) const {
  const DType dtype = inputs.at(0).dtype;
  Signature signature{{"bskgd", "btkd", "btkd", "bt", "b", "bskgd", "bkgs", "bskgd"},
                      {"bskgd", "btkd", "btkd"},
                      {dtype, dtype, dtype, DType::kF32}};
  if (options.shaping.has_table) signature.outputs.emplace_back("uk");
  return over_keys(signature, options);
}

double AttentionGrad::flops(const Types& inputs, const Types& /*outputs*/) const {
  return 5 * score_flops(inputs, options.mask);
}

}  // namespace weft
