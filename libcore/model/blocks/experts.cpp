#include "model/blocks/experts.hpp"

#include <cmath>

#include "base/error.hpp"
#include "graph/ops/product.hpp"
#include "hf/stacks.hpp"
#include "model/blocks/mlp.hpp"

namespace weft {
namespace {

bool keeps_totals(const LayerBuilder& b) { return b.options().purpose == Purpose::kTraining && !b.role().is_reference; }

/// The picks' weights, and their experts.
Values route(const ExpertsBlock& block, LayerBuilder& b, ValueId x) {
  const std::string gate = block.name + ".gate";
  const NamedSize scores{"scores", block.experts};
  const NamedSize hidden{"hidden", b.type(x).shape.back()};
  const Balancing& balancing = b.options().balancing;
  const std::string picks = b.named(kPicksTotal);
  const ValueId weight = b.parameter(
      {gate + ".weight", {scores, hidden}, {gate + ".weight", {scores.size, hidden.size}}, {0, block.deviation}});
  Values inputs{b.emit(Product("bsh", "eh", "bse").widened(), {x, weight}), b.batch(batch::kSegments)};
  if (block.router.has_bias) {
    const StateUpdate moved{std::make_shared<Rebalance>(static_cast<float>(balancing.bias_rate)), picks};
    inputs.push_back(
        b.state(gate + kRouterBias, scores, 0, balancing.balance == Balance::kBias ? moved : StateUpdate()));
  }
  if (b.options().purpose != Purpose::kSampling && !b.role().is_reference) {
    inputs.push_back(b.state(gate + kPickShares, scores, 1 / static_cast<float>(scores.size),
                             {std::make_shared<Rebalance>(), picks}));
  }
  Values outputs = b.emit_all(Router(block.router, b.options().precision), inputs);
  if (keeps_totals(b)) {
    b.add_total({picks, outputs[2]});
    b.add_total({b.named(kBalanceTotal), outputs[3],
                 balancing.balance == Balance::kLoss ? static_cast<float>(balancing.balance_weight) : 0});
  }
  return outputs;
}

ValueId stack(LayerBuilder& b, const std::string& name, int64_t experts, const NamedSize& out, const NamedSize& in,
              Initial initial) {
  return b.parameter(
      {name, {{kExpertsDimension, experts}, out, in}, {name, {experts * out.size, in.size}, 2}, initial});
}

}  // namespace

ValueId ExpertsBlock::build(LayerBuilder& b, ValueId x) const {
  const GraphOptions& graph = b.options();
  const Values routed = route(*this, b, x);
  // The shared expert comes first, so that it runs while the picks are counted.
  ValueId shared = kNone;
  const NamedSize hidden{"hidden", b.type(x).shape.back()};
  if (shared_inner > 0) {
    const std::string own = name + "." + shared_name;
    MlpBlock mlp{own + ".gate_proj", own + ".up_proj", own + ".down_proj", "", shared_inner, activation, deviation};
    if (gates_shared)
      mlp.factor =
          compose::apply(b, FunctionKind::kSigmoid, b.linear(x, {own + "_gate", {hidden}, {{"one", 1}}, deviation}));
    shared = mlp.build(b, x);
  }

  ExpertOptions options{activation, graph.expert_ranks, resolved(graph.dispatch, graph.expert_ranks, router.picks),
                        room_for_each_token(experts, router.picks, graph.expert_ranks)};
  Values inputs{x, routed[1], routed[0]};
  Values adapters;
  for (size_t i = 0; i < projections.size(); ++i) {
    const std::string module = stack_name(name, experts) + "." + projections[i];
    const NamedSize wide{"mlp", inner};
    const NamedSize& out = i < 2 ? wide : hidden;
    const NamedSize& in = i < 2 ? hidden : wide;
    inputs.push_back(stack(b, module + ".weight", experts, out, in, {0, deviation}));
    if (!b.adapts(module)) continue;
    const NamedSize rank{"rank", graph.adapter.rank};
    options.is_adapted.at(i) = true;
    options.adapter_scale = static_cast<float>(graph.adapter.scale());
    adapters.push_back(stack(b, module + kAdapterA, experts, rank, in, initial_of_adapter(in.size)));
    adapters.push_back(stack(b, module + kAdapterB, experts, out, rank, {}));
  }
  inputs.insert(inputs.end(), adapters.begin(), adapters.end());
  const Values outputs = b.emit_all(Experts(options), inputs);
  if (keeps_totals(b) && options.ranks > 1) b.add_total({b.named(kRoundsTotal), outputs[1]});
  return shared == kNone ? outputs[0] : b.add(shared, outputs[0]);
}

std::string fault_of_groups(const RouterOptions& router, int64_t experts) {
  const int64_t size = experts / router.groups;
  if (experts % router.groups != 0 || (size < 2 && router.kept_groups < router.groups))
    return fmt::format("must divide the {} experts into groups of two or more", experts);
  if (router.kept_groups * size < router.picks)
    return fmt::format("leaves {} experts in the kept groups, but a token picks {}; keep more",
                       router.kept_groups * size, router.picks);
  return {};
}

}  // namespace weft
