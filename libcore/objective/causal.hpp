#pragma once

#include "objective/objective.hpp"

namespace weft {

/// A language model that writes from left to right.
struct Causal final : Objective {
  Causal()
      : Objective({.name = "causal",
                   .task = "next-token",
                   .summary = "each token predicts the next",
                   .writes_text = true,
                   .lookahead = 1}) {}

  void set_targets(Row& row, const Annotations& given) const override {
    row.targets = given.token_labels.empty() ? row.tokens : given.token_labels;
    for (size_t at = 0; at < given.may_be_target.size(); ++at) {
      if (!given.may_be_target[at]) row.targets[at] = kNoTarget;
    }
  }

  /// The last token of each segment has nothing to predict.
  void align_targets(Row& row) const override {
    if (row.targets.empty()) return;
    row.targets.erase(row.targets.begin());
    row.targets.push_back(kNoTarget);
    for (size_t at = 1; at < row.segments.size(); ++at) {
      if (row.segments[at] != row.segments[at - 1]) row.targets[at - 1] = kNoTarget;
    }
  }
};

}  // namespace weft
