#include "plan/mixture.hpp"

#include <numeric>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

void check_spread(const Job& job, const Mixture& mixture) {
  const int64_t ep = job.parallel.ep;
  const int64_t dp = job.parallel.data_ranks();
  if (ep == 1) return;
  if (mixture.experts == 0)
    job.reject("parallel.ep", "is for a mixture of experts, and this model is dense; remove it");
  if (mixture.experts % ep != 0)
    job.reject("parallel.ep", fmt::format("does not divide the {} experts; use {}", mixture.experts,
                                          alternatives(divisors_of(mixture.experts))));
  if (dp % ep != 0)
    job.reject("parallel.ep",
               fmt::format("does not divide {}, whose ranks share the experts; use {}, or launch {} ranks",
                           data_ranks_text(job.parallel), alternatives(divisors_of(std::gcd(dp, mixture.experts))),
                           round_up(dp, std::lcm(ep, job.parallel.cp)) * job.parallel.tp * job.parallel.pp));
  if (job.parallel.policy.is(PolicyChoice::kAuto))
    job.reject("parallel.policy", "cannot be solved with parallel.ep; use default, or a policy file");
}

Balance usual_balance(const Job& job, const Mixture& mixture) {
  if (job.lora.rank > 0 || job.compares_pairs()) return Balance::kNone;
  if (mixture.has_bias) return Balance::kBias;
  return mixture.balance_weight > 0 || job.sets("moe.balance_weight") ? Balance::kLoss : Balance::kNone;
}

}  // namespace

void resolve_mixture(Job& job, const ModelSpec& model) {
  const Mixture& mixture = model.mixture;
  check_spread(job, mixture);
  Balancing& moe = job.moe;
  if (mixture.experts == 0 && (moe.balance > Balance::kNone || job.parallel.dispatch != Dispatch::kAuto))
    job.reject(moe.balance > Balance::kNone ? "moe.balance" : "parallel.dispatch",
               "is for a mixture of experts, and this model is dense; remove it");
  if (mixture.experts > 0 && moe.balance == Balance::kAuto) moe.balance = usual_balance(job, mixture);
  if (moe.balance == Balance::kBias && !mixture.has_bias)
    job.reject("moe.balance", "needs routers with a bias, and this model's have none; use loss");
  if (moe.balance == Balance::kBias && job.lora.rank > 0)
    job.reject("moe.balance", "would change the base, which an adapter leaves as it is; use loss or none");
  if (moe.balance == Balance::kLoss && !job.sets("moe.balance_weight") && mixture.balance_weight > 0)
    moe.balance_weight = mixture.balance_weight;
  // A flag may switch off what the job file has set up.
  if (job.sets("moe.balance")) return;
  if (moe.balance != Balance::kLoss && moe.balance_weight != Balancing().balance_weight)
    job.reject("moe.balance_weight", "is for moe.balance = loss; set that, or remove it");
  if (moe.balance != Balance::kBias && moe.bias_rate != Balancing().bias_rate)
    job.reject("moe.bias_rate", "is for moe.balance = bias; set that, or remove it");
}

}  // namespace weft
