#include "graph/ops/einsum.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {

std::string Einsum::attributes() const {
  return join(operands, ",") + "->" + result + (scale != 1 ? fmt::format(" * {}", scale) : "") +
         (offset != 0 ? fmt::format(" + {}", offset) : "");
}

void Einsum::differentiate(Gradient& gradient) const {
  for (int i = 0; i < count_of(operands); ++i) {
    std::vector<std::string> factors{result};
    Values inputs{gradient.incoming()};
    if (operands.size() > 1) {
      factors.push_back(operands[1 - i]);
      inputs.push_back(gradient.input(1 - i));
    }
    std::map<char, int64_t> own_sizes;
    for (size_t dim = 0; dim < operands[i].size(); ++dim) {
      if (join(factors, "").find(operands[i][dim]) == std::string::npos)
        own_sizes[operands[i][dim]] = gradient.type(gradient.input(i)).shape[dim];
    }
    gradient.give(i, gradient.emit(Einsum(factors, operands[i], own_sizes, scale), inputs));
  }
}

EinsumLoops::EinsumLoops(const Einsum& op, const Types& inputs, const Shape& output) {
  const auto stride_in = [&](size_t operand, char factor) -> int64_t {
    const size_t dim = operand < inputs.size() ? op.operands[operand].find(factor) : std::string::npos;
    return dim == std::string::npos ? 0 : product_of(std::span(inputs[operand].shape).subspan(dim + 1));
  };
  const auto append = [&](Loop* loops, int& depth, char factor, int64_t count) {
    const Loop loop{count, stride_in(0, factor), stride_in(1, factor)};
    if (count == 1) return;
    Loop* inner = depth > 0 ? &loops[depth - 1] : nullptr;
    if (inner != nullptr && loop.a_stride == inner->count * inner->a_stride &&
        loop.b_stride == inner->count * inner->b_stride) {
      inner->count *= count;
    } else if (depth < Einsum::kMostFactors) {
      loops[depth++] = loop;
    } else {
      fail("an einsum keeps or sums over {} factors", Einsum::kMostFactors);
    }
  };
  int depth = 0;
  for (size_t dim = output.size(); dim-- > 0; outputs *= output[dim]) append(kept, depth, op.result[dim], output[dim]);
  depth = 0;
  std::string seen = op.result;
  for (size_t operand = 0; operand < inputs.size(); ++operand) {
    for (size_t dim = inputs[operand].shape.size(); dim-- > 0;) {
      const char factor = op.operands[operand][dim];
      if (seen.find(factor) != std::string::npos) continue;
      seen += factor;
      terms *= inputs[operand].shape[dim];
      append(summed, depth, factor, inputs[operand].shape[dim]);
    }
  }
}

}  // namespace weft
