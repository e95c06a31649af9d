#pragma once

#include <algorithm>
#include <cmath>

#include "objective/objective.hpp"

namespace weft {

/// One class a row. It is the first token's target, until a Task that pools the last moves it there.
struct Classify final : Objective {
  Classify()
      : Objective(
            {.name = "classify", .task = "classification", .summary = "predicts a row's class", .labels_rows = true}) {}

  void set_targets(Row& row, const Annotations& given) const override {
    row.targets.assign(row.tokens.size(), kNoTarget);
    if (given.may_be_target.empty() || given.may_be_target.front()) row.targets.at(0) = given.label;
  }

  ValueId add_totals(Builder& builder, const Head& head) const override {
    const Values sums = emit_head_loss(builder, head, true);
    builder.add_total({kLossName, sums[0], 1});
    builder.add_total({"accuracy", sums[1]});
    return sums[0];
  }

  [[nodiscard]] Prediction predict(std::span<const float> logits) const override {
    const auto best = std::ranges::max_element(logits);
    Prediction prediction{best - logits.begin(), {}};
    double sum = 0;
    for (const float logit : logits) sum += prediction.probabilities.emplace_back(std::exp(logit - *best));
    for (double& probability : prediction.probabilities) probability /= sum;
    return prediction;
  }
};

}  // namespace weft
