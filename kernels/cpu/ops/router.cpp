#include <numeric>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/routing.hpp"

namespace weft::cpu {
namespace {

struct OneLane {
  static constexpr int kCount = 1;
  static int index() { return 0; }
  static float sum(float own) { return own; }
  static float highest(float own) { return own; }
  static Candidate best(Candidate own) { return own; }
};

/// An exponential costs about as much as moving this many elements.
constexpr int64_t kCostOfScore = 32;

void router(const KernelCall& call) {
  const RouterOperands op(call);
  parallel_rows(op.tokens, kCostOfScore * op.experts, [&](int64_t token) { op.route<OneLane>(token); });
  if (op.shares == nullptr) return;
  const auto so_far = [&](int output, int at) {
    const double* addend = call.addends[output].data<double>();
    return addend != nullptr ? addend[at] : 0;
  };
  auto* counts = call.outputs[2].data<double>();
  for (int expert = 0; expert < op.experts; ++expert) counts[expert] = so_far(2, expert);
  for (const int32_t expert : std::span(op.picks, op.tokens * op.options.picks)) {
    if (expert != kNone) ++counts[expert];
  }
  *call.outputs[3].data<double>() = std::accumulate(op.terms, op.terms + op.tokens, so_far(3, 0));
}

void router_grad(const KernelCall& call) {
  const RouterGradOperands op(call);
  with_storage(call.outputs[0], [&]<class T>(T) {
    const auto put = [out = call.outputs[0].data<T>()](int64_t at, float value) { narrow(value, out[at]); };
    parallel_rows(op.tokens, kCostOfScore * op.experts,
                  [&](int64_t token) { op.differentiate<OneLane>(token, call.scalars.token_scale, put); });
  });
}

void rebalance(const KernelCall& call) {
  const int64_t experts = call.outputs[0].type.elements();
  for (int64_t expert = 0; expert < experts; ++expert) {
    rebalance_expert(call.outputs[0].data<float>(), call.inputs[1].data<double>(), experts, expert,
                     *call.inputs[2].data<double>(), call.op_as<Rebalance>().bias_rate);
  }
}

}  // namespace

KernelList router_kernels() {
  return {{Router::kName, router}, {RouterGrad::kName, router_grad}, {Rebalance::kName, rebalance}};
}

}  // namespace weft::cpu
