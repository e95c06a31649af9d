#include "graph/op.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

[[noreturn]] void refuse_shapes(const Op& op, const Signature& signature, const Types& inputs) {
  const auto shapes = transformed(inputs, [](const TensorType& input) { return to_string(input.shape); });
  refuse("{} needs inputs shaped {}, where equal letters are equal sizes, but got {}", op.name(),
         join(signature.inputs, ", "), join(shapes, ", "));
}

}  // namespace

std::string any_factors(int rank) {
  constexpr std::string_view kFactors = "abcdefgh";
  if (rank < 0 || rank > count_of(kFactors)) refuse("tensors have 0 to {} dimensions, not {}", kFactors.size(), rank);
  return std::string(kFactors.substr(0, rank));
}

Signature elementwise_signature(const Types& types, size_t inputs, size_t outputs) {
  const std::string factors = any_factors(types.at(0).rank());
  return {std::vector(inputs, factors), std::vector(outputs, factors), std::vector(outputs, types[0].dtype)};
}

void Op::differentiate(Gradient& /*gradient*/) const { fail("{} has no gradient", name()); }

double Op::traffic(const Types& inputs, const Types& outputs, bool has_addend) const {
  int64_t bytes = has_addend ? outputs.front().bytes() : 0;
  for (const Types* types : {&inputs, &outputs}) {
    for (const TensorType& type : *types) bytes += type.bytes();
  }
  return static_cast<double>(bytes);
}

std::map<char, int64_t> factor_sizes(const Op& op, const Types& inputs) {
  const Signature signature = op.signature(inputs);
  if (signature.inputs.size() != inputs.size()) refuse_shapes(op, signature, inputs);
  std::map<char, int64_t> sizes = signature.sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape;
    if (signature.inputs[i].size() != shape.size()) refuse_shapes(op, signature, inputs);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const auto [known, is_new] = sizes.emplace(signature.inputs[i][dim], shape[dim]);
      if (known->second != shape[dim]) refuse_shapes(op, signature, inputs);
    }
  }
  return sizes;
}

Types output_types(const Op& op, const Types& inputs) {
  const Signature signature = op.signature(inputs);
  const std::map<char, int64_t> sizes = factor_sizes(op, inputs);
  Types outputs;
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    outputs.push_back({signature.dtypes.at(i), {}});
    for (const char factor : signature.outputs[i]) outputs.back().shape.push_back(sizes.at(factor));
  }
  return outputs;
}

std::string to_string(const Op& op) {
  const std::string attributes = op.attributes();
  return std::string(op.name()) + (attributes.empty() ? "" : "<" + attributes + ">");
}

}  // namespace weft
