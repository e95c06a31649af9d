// Runs a microbatch at less than its full size. Every buffer keeps its place, and only the start of it is used.

#include "runtime/executor.hpp"

namespace weft {
namespace {

/// Returns the share of its elements that is left.
double shrink(Shape& shape, const Shape& whole, std::string_view factors, const TokenFactors& tokens,
              const Extent& extent) {
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (factors[dim] == tokens.length) shape[dim] = extent.length;
    if (factors[dim] == tokens.source) shape[dim] = extent.source;
    if (factors[dim] != tokens.rows) continue;
    const int64_t all = extent.rows * (tokens.is_of_source ? extent.source : extent.length);
    shape[dim] =
        tokens.length != 0 || tokens.source != 0 ? extent.rows : std::clamp<int64_t>(all - tokens.first, 0, whole[dim]);
  }
  return static_cast<double>(product_of(shape)) / static_cast<double>(product_of(whole));
}

}  // namespace

double Executor::trim(const Instruction& instruction, Prepared& prepared, int microbatch) const {
  const Extent& extent = extents_[microbatch];
  if (extent.rows == 0) return 0;
  const auto* collective = std::get_if<Collective>(&instruction);
  if (collective != nullptr && collective->tokens.rows != 0) {
    const TensorType& whole = collective->input.type;
    return shrink(prepared.exchange.type.shape, whole.shape, any_factors(whole.rank()), collective->tokens, extent);
  }
  const auto* compute = std::get_if<Compute>(&instruction);
  if (compute == nullptr || compute->tokens.rows == 0) return 1;
  double share = 1;
  const auto shrink_all = [&](std::vector<Tensor>& tensors, const std::vector<Operand>& operands,
                              const std::vector<std::string>& factors) {
    for (size_t i = 0; i < operands.size(); ++i)
      share =
          std::min(share, shrink(tensors[i].type.shape, operands[i].type.shape, factors[i], compute->tokens, extent));
  };
  shrink_all(prepared.call.inputs, compute->inputs, prepared.signature.inputs);
  shrink_all(prepared.call.outputs, compute->outputs, prepared.signature.outputs);
  shrink_all(prepared.call.addends, compute->addends, prepared.signature.outputs);
  return share;
}

}  // namespace weft
