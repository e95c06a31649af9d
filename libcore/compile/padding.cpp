#include "compile/padding.hpp"

#include <set>

#include "graph/ops/activation.hpp"
#include "graph/ops/add.hpp"
#include "graph/ops/attention.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/dropout.hpp"
#include "graph/ops/embedding.hpp"
#include "graph/ops/experts.hpp"
#include "graph/ops/function.hpp"
#include "graph/ops/latent.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/norm.hpp"
#include "graph/ops/preference.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/reshard.hpp"
#include "graph/ops/rope.hpp"
#include "graph/ops/router.hpp"
#include "graph/ops/row_sums.hpp"
#include "graph/ops/squared_error.hpp"
#include "model/mixing.hpp"

namespace weft {
namespace {

/// Dropout's masks depend on a row's place in the step, and on a token's in the row.
bool tells_rows_apart(const Node& node) {
  const auto* attention = dynamic_cast<const AttentionOp*>(node.op.get());
  return node.op->name() == Dropout::kName || node.op->name() == RowSums::kName ||
         (attention != nullptr && attention->options.dropout > 0);
}

bool goes_token_by_token(const Op& op) {
  const auto* einsum = dynamic_cast<const Einsum*>(&op);
  return einsum != nullptr && einsum->result.size() > 2 &&
         std::ranges::all_of(einsum->operands,
                             [&](const std::string& own) { return own.starts_with(einsum->result.substr(0, 2)); });
}

}  // namespace

bool has_separable_tokens(const Graph& forward) {
  static const std::set kSeparable{Activation::kName,     Add::kName,       AddBias::kName,     Attention::kName,
                                   Dropout::kName,        Embedding::kName, Experts::kName,     Function::kName,
                                   HeadLoss::kName,       JoinKeys::kName,  Norm::kName,        PartialRope::kName,
                                   PreferenceLoss::kName, Product::kName,   Rope::kName,        Router::kName,
                                   RowSums::kName,        Window::kName,    SquaredError::kName};
  const auto is_separable = [&](const Node& node) {
    const Source first = forward.values[node.inputs.front()].source;
    return (kSeparable.contains(node.op->name()) || goes_token_by_token(*node.op)) &&
           (first == Source::kNode || first == Source::kBatch || node.op->name() == Embedding::kName);
  };
  return std::ranges::all_of(forward.nodes, is_separable) && !layer_mixing_along(forward, BatchDimension::kRows) &&
         !layer_mixing_along(forward, BatchDimension::kSequence);
}

PaddingRules padding_rules(const Graph& graph, const Plan& plan) {
  const bool shares_tokens = !plan.mesh.expert_axes().empty() || plan.mesh.context_ranks() > 1;
  if (plan.target.is_gpu() || plan.separable_tokens == 0 || shares_tokens) return {};
  PaddingRules rules{plan.separable_tokens, std::ranges::none_of(graph.nodes, tells_rows_apart), true, true};
  if (std::ranges::any_of(graph.parameters, &Parameter::is_fp8)) rules.trims = false;  // scales lie by the full shape
  for (const auto& [input, id] : graph.inputs) {
    if (input.dims[1] != "source") continue;
    rules.source_tokens = graph.values[id].type.shape[1];
    rules.packs = false;
  }
  for (const Node& node : graph.nodes) {
    const auto* reshard = dynamic_cast<const Reshard*>(node.op.get());
    // Replicas that meet within a pass would have to agree on its size.
    if (reshard != nullptr && contains_any(reshard->step.axes, plan.mesh.batch_axes())) return {};
    const bool settles_gradient = node.op->name() == BiasGrad::kName && node.origin == kNone;
    if (settles_gradient || (reshard != nullptr && reshard->step.collective != CollectiveKind::kAllReduce))
      rules.trims = false;
  }
  return rules;
}

TokenFactors token_factors(const Graph& graph, const Node& node, const std::vector<bool>& is_of_source) {
  const Signature signature = node.op->signature(graph.types(node.inputs));
  TokenFactors factors;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph.values[node.inputs[i]];
    if ((value.source != Source::kNode && value.source != Source::kBatch) || value.type.rank() < 2) continue;
    if (is_of_source[node.inputs[i]]) factors.source = signature.inputs[i][1];
    if (factors.rows != 0) continue;
    factors.rows = signature.inputs[i][0];
    factors.is_of_source = is_of_source[node.inputs[i]];
    if (!factors.is_of_source) factors.length = signature.inputs[i][1];
  }
  return factors;
}

}  // namespace weft
