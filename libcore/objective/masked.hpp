#pragma once

#include "objective/objective.hpp"

namespace weft {

/// BERT's pretraining. A row without labels gets its targets when it is masked, anew each time that it is taken.
struct Masked final : Objective {
  Masked()
      : Objective(
            {.name = "masked", .task = "masked-tokens", .summary = "predicts hidden tokens", .hides_tokens = true}) {}

  void set_targets(Row& row, const Annotations& given) const override {
    row.awaits_masking = given.token_labels.empty();
    row.targets = given.token_labels;
    row.targets.resize(row.tokens.size(), kNoTarget);
    for (size_t at = 0; at < given.may_be_target.size(); ++at) {
      if (!given.may_be_target[at]) row.targets[at] = row.awaits_masking ? kNeverMasked : kNoTarget;
    }
  }
};

}  // namespace weft
