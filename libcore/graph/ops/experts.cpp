#include "graph/ops/experts.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace weft {

int64_t room_for_each_token(int64_t experts, int64_t picks, int64_t ranks) {
  return std::min(picks + ceil_div(picks, 4), ranks * std::min(picks, ceil_div(experts, ranks)));
}

int ExpertsOp::matrices() const { return 3 + 2 * static_cast<int>(std::ranges::count(options.is_adapted, true)); }

std::string ExpertsOp::attributes() const {
  return to_string(options.activation) +
         (options.ranks > 1 ? fmt::format(", by {} over {}", to_string(options.dispatch), options.ranks) : "");
}

double ExpertsOp::flops(const Types& inputs, const Types& /*outputs*/) const {
  int64_t of_one_expert = 0;
  for (const TensorType& matrix : std::span(inputs).subspan(kFirstMatrix, matrices()))
    of_one_expert += matrix.shape[1] * matrix.shape[2];
  return (name() == Experts::kName ? 2 : 4) * static_cast<double>(inputs[1].elements()) *
         static_cast<double>(of_one_expert);
}

Signature ExpertsOp::shared_signature(const Types& inputs) const {
  Signature signature{{"bsh", "bsk", "bsk", "efh", "efh", "ehf"}, {"bsh"}, {inputs.at(0).dtype}, "hkercn"};
  for (int projection = 0; projection < 3; ++projection) {
    if (options.is_adapted.at(projection))
      signature.inputs.insert(signature.inputs.end(), {projection < 2 ? "erh" : "erf", projection < 2 ? "efr" : "ehr"});
  }
  signature.experts = 'e';
  return signature;
}

Signature Experts::signature(const Types& inputs) const {
  Signature signature = shared_signature(inputs);
  signature.outputs.insert(signature.outputs.end(), {"", "bscf", "bscf"});
  signature.dtypes.push_back(DType::kF64);
  signature.sizes = {{'c', options.room}, {'n', gathers() ? options.ranks : options.room}};
  if (options.ranks > 1) {
    signature.copy = count_of(signature.outputs);
    signature.outputs.emplace_back("bsnh");
  }
  signature.dtypes.resize(signature.outputs.size(), inputs[0].dtype);
  return signature;
}

void Experts::differentiate(Gradient& gradient) const {
  Values inputs = gradient.inputs();
  inputs.insert(inputs.end(), {gradient.output(2), gradient.output(3)});
  if (options.ranks > 1) inputs.push_back(gradient.output(4));
  inputs.push_back(gradient.incoming());
  Values gradients = gradient.emit_all(ExpertsGrad(options), inputs);
  gradients.insert(gradients.begin() + 1, kNone);
  gradient.give_in_order(gradients);
}

Signature ExpertsGrad::signature(const Types& inputs) const {
  Signature signature = shared_signature(inputs);
  signature.outputs.insert(signature.outputs.end(), signature.inputs.begin() + 2, signature.inputs.end());
  signature.dtypes.resize(signature.outputs.size(), DType::kF32);
  signature.inputs.insert(signature.inputs.end(), {"bscf", "bscf"});
  if (options.ranks > 1) signature.inputs.emplace_back("bsnh");
  signature.inputs.emplace_back("bsh");
  return signature;
}

}  // namespace weft
