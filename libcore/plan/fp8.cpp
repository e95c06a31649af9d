#include "plan/fp8.hpp"

#include "graph/ops/convolution.hpp"
#include "graph/ops/experts.hpp"
#include "graph/ops/product.hpp"
#include "model/model.hpp"

namespace weft {

void multiply_in_fp8(const Job& job, Graph& forward) {
  for (Node& node : forward.nodes) {
    if (node.op->name() == Experts::kName || node.op->name() == Convolution::kName) {
      job.reject("train.precision", fmt::format("is for linear layers, and {} has {}; use bf16", forward.layer_of(node),
                                                node.op->name() == Experts::kName ? "experts" : "a convolution"));
    }
    const auto* product = dynamic_cast<const Product*>(node.op.get());
    if (product == nullptr || forward.values[node.inputs[1]].source != Source::kParameter) continue;
    Parameter& weight = forward.parameters[forward.values[node.inputs[1]].index];
    if (!weight.is_block_matrix || !is_of_model(weight.storage.name)) continue;
    weight.is_fp8 = true;
    node.op = std::make_shared<Product>(product->in_fp8(true));
  }
  if (std::ranges::none_of(forward.parameters, &Parameter::is_fp8))
    job.reject("train.precision",
               "is for the linear layers between the embeddings and the head, and this model has none; use bf16");
}

}  // namespace weft
