#pragma once

#include <cfloat>
#include <climits>

#include "graph/ops/router.hpp"
#include "kernels/support.hpp"

// A router's arithmetic for one token, which every device's kernels run, so that all break ties alike.
// `Lanes` are the threads that share a token: each takes every kCount-th expert from its index().
namespace weft {

struct Candidate {
  float score = -INFINITY;
  int expert = INT_MAX;
};

struct BetterCandidate {
  WEFT_PORTABLE Candidate operator()(Candidate a, Candidate b) const {
    return a.score > b.score || (a.score == b.score && a.expert < b.expert) ? a : b;
  }
};

/// One token's logits, as scores.
template <class Lanes>
class Scores {
 public:
  WEFT_PORTABLE Scores(const float* logits, int experts, bool is_sigmoid) : logits_(logits), is_sigmoid_(is_sigmoid) {
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount) peak_ = fmaxf(peak_, logits[e]);
    peak_ = Lanes::highest(peak_);
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount) sum_ += expf(logits[e] - peak_);
    sum_ = Lanes::sum(sum_);
  }
  [[nodiscard]] WEFT_PORTABLE float probability(int expert) const { return expf(logits_[expert] - peak_) / sum_; }
  WEFT_PORTABLE float operator[](int expert) const {
    return is_sigmoid_ ? 1 / (1 + expf(-logits_[expert])) : probability(expert);
  }
  [[nodiscard]] WEFT_PORTABLE float mean_of(const float* shares, int experts) const {
    float sum = 0;
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount) sum += shares[e] * probability(e);
    return Lanes::sum(sum);
  }

 private:
  const float* logits_;
  bool is_sigmoid_;
  float peak_ = -FLT_MAX, sum_ = 0;
};

inline constexpr float kLeastWeightSum = 1e-20F;

struct RouterOperands {
  explicit RouterOperands(const KernelCall& call)
      : options(call.op_as<Router>().options),
        tokens(call.inputs[1].type.elements()),
        experts(static_cast<int>(call.inputs[0].size(-1))),
        logits(call.inputs[0].data<float>()),
        segments(call.inputs[1].data<int32_t>()),
        bias(options.has_bias ? call.inputs[2].data<float>() : nullptr),
        shares(call.op_as<Router>().has_shares(call.inputs.size()) ? call.inputs.back().data<float>() : nullptr),
        weights(call.outputs[0].data<float>()),
        picks(call.outputs[1].data<int32_t>()),
        terms(reinterpret_cast<double*>(workspace_of<float>(call, tokens * (2 + experts)))),
        ranking(reinterpret_cast<float*>(terms + tokens)) {}

  template <class Lanes>
  WEFT_PORTABLE void route(int64_t token) const {
    int32_t* own_picks = picks + token * options.picks;
    float* own_weights = weights + token * options.picks;
    if (segments[token] == 0) {
      for (int i = Lanes::index(); i < options.picks; i += Lanes::kCount) own_picks[i] = kNone, own_weights[i] = 0;
      if (Lanes::index() == 0) terms[token] = 0;
      return;
    }
    const Scores<Lanes> scores(logits + token * experts, experts, options.is_sigmoid);
    const float term = shares != nullptr ? static_cast<float>(experts) * scores.mean_of(shares, experts) : 0;
    if (Lanes::index() == 0) terms[token] = term;
    // A score that is not a number still gives a real expert, whose weight then carries it on.
    float* ranked = ranking + token * experts;
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount)
      ranked[e] = fmaxf(scores[e] + (bias != nullptr ? bias[e] : 0), -FLT_MAX);
    if (options.kept_groups < options.groups) drop_groups<Lanes>(ranked);
    float sum = kLeastWeightSum;
    for (int i = 0; i < options.picks; ++i) {
      const int expert = best_of<Lanes>(ranked, 0, experts, kNone).expert;
      sum += scores[expert];
      if (expert % Lanes::kCount == Lanes::index()) ranked[expert] = -INFINITY;
      if (i % Lanes::kCount == Lanes::index()) own_picks[i] = expert;
    }
    for (int i = Lanes::index(); i < options.picks; i += Lanes::kCount)
      own_weights[i] = options.scale * scores[own_picks[i]] / (options.normalises ? sum : 1);
  }

  RouterOptions options;
  int64_t tokens;
  int experts;
  const float* logits;
  const int32_t* segments;
  const float *bias, *shares;
  float* weights;
  int32_t* picks;
  double* terms;   ///< of the balance loss, by token
  float* ranking;  ///< each lane reads only what it has written

 private:
  template <class Lanes>
  static WEFT_PORTABLE Candidate best_of(const float* ranked, int first, int end, int but) {
    Candidate best;
    for (int e = first + (Lanes::index() + Lanes::kCount - first % Lanes::kCount) % Lanes::kCount; e < end;
         e += Lanes::kCount) {
      if (e != but) best = BetterCandidate()(best, {ranked[e], e});
    }
    return Lanes::best(best);
  }

  template <class Lanes>
  WEFT_PORTABLE void drop_groups(float* ranked) const {
    const int size = experts / options.groups;
    float sums[kMostExpertGroups];
    for (int group = 0; group < options.groups; ++group) {
      const Candidate best = best_of<Lanes>(ranked, group * size, (group + 1) * size, kNone);
      sums[group] = best.score + best_of<Lanes>(ranked, group * size, (group + 1) * size, best.expert).score;
    }
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount) {
      const int own = e / size;
      int ahead = 0;
      for (int group = 0; group < options.groups; ++group)
        ahead += sums[group] > sums[own] || (sums[group] == sums[own] && group < own) ? 1 : 0;
      if (ahead >= options.kept_groups) ranked[e] = -INFINITY;
    }
  }
};

struct RouterGradOperands {
  explicit RouterGradOperands(const KernelCall& call)
      : options(call.op_as<RouterGrad>().options),
        balance_weight(call.op_as<RouterGrad>().balance_weight),
        experts(static_cast<int>(call.inputs[0].size(-1))),
        tokens(call.inputs[0].type.elements() / experts),
        logits(call.inputs[0].data<float>()),
        picks(call.inputs[1].data<int32_t>()),
        incoming(call.inputs[2].data<float>()),
        shares(balance_weight != 0 ? call.inputs[3].data<float>() : nullptr) {}

  /// Calls put(place among all logits, its gradient).
  template <class Lanes, class Put>
  WEFT_PORTABLE void differentiate(int64_t token, float token_scale, const Put& put) const {
    const int32_t* own_picks = picks + token * options.picks;
    const float* slopes = incoming + token * options.picks;
    if (own_picks[0] == kNone) {
      for (int e = Lanes::index(); e < experts; e += Lanes::kCount) put(token * experts + e, 0.0F);
      return;
    }
    const Scores<Lanes> scores(logits + token * experts, experts, options.is_sigmoid);
    float sum = kLeastWeightSum;
    float along = 0;
    for (int i = 0; i < options.picks; ++i) {
      sum += scores[own_picks[i]];
      along += slopes[i] * scores[own_picks[i]];
    }
    const float mean_share = shares != nullptr ? scores.mean_of(shares, experts) : 0;
    const float balance = balance_weight * token_scale * static_cast<float>(experts);
    for (int e = Lanes::index(); e < experts; e += Lanes::kCount) {
      float slope = 0;  // of the score
      for (int i = 0; i < options.picks; ++i) {
        if (own_picks[i] == e) slope = options.normalises ? (slopes[i] - along / sum) / sum : slopes[i];
      }
      // Normalised weights do not depend on a softmax's denominator.
      const float score = scores[e];
      const float of_logit =
          score * (options.is_sigmoid ? slope * (1 - score) : slope - (options.normalises ? 0 : along));
      const float of_balance = shares != nullptr ? balance * scores.probability(e) * (shares[e] - mean_share) : 0;
      put(token * experts + e, options.scale * of_logit + of_balance);
    }
  }

  RouterOptions options;
  float balance_weight;
  int experts;
  int64_t tokens;
  const float* logits;
  const int32_t* picks;
  const float *incoming, *shares;
};

/// One expert's part of a Rebalance.
WEFT_PORTABLE void rebalance_expert(float* state, const double* picks, int64_t experts, int64_t expert,
                                    double squared_gradients, float bias_rate) {
  double all = 0;
  for (int64_t e = 0; e < experts; ++e) all += picks[e];
  if (all == 0 || !(squared_gradients <= DBL_MAX)) return;
  const double lack = all - picks[expert] * static_cast<double>(experts);
  state[expert] = bias_rate > 0 ? state[expert] + (lack > 0 ? bias_rate : (lack < 0 ? -bias_rate : 0))
                                : static_cast<float>(picks[expert] / all);
}

}  // namespace weft
