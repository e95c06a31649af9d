#pragma once

#include "graph/ops/preference.hpp"
#include "objective/causal.hpp"

namespace weft {

/// Direct preference optimisation. An answer's reward is beta times the log-probability that it has gained since the
/// start, and the loss is a mean over pairs. A row has a prompt and its chosen answer in one segment, and the same
/// prompt and the rejected answer in the next.
struct Dpo final : Objective {
  Dpo()
      : Objective({.name = "dpo",
                   .task = "",
                   .summary = "prefers each chosen answer to its rejected one",
                   .writes_text = true,
                   .lookahead = 1,
                   .compares_pairs = true}) {}

  void set_targets(Row& row, const Annotations& given) const override { causal_.set_targets(row, given); }
  void align_targets(Row& row) const override { causal_.align_targets(row); }

  [[nodiscard]] int64_t count_targets(const Row& row) const override {
    return row.segments.empty() ? 0 : row.segments.back() / 2;
  }

  ValueId add_totals(Builder& builder, const Head& head) const override {
    const ValueId losses = emit_token_losses(builder, head);
    const ValueId segments = builder.input_of(batch::kSegments, builder.type(losses).shape);
    const Values sums = builder.emit_all(PreferenceLoss(head.beta), {segments, losses, head.reference_losses});
    builder.add_total({kLossName, sums[0], 1});
    builder.add_total({"reward_margin", sums[1]});
    builder.add_total({"reward_accuracy", sums[2]});
    return sums[0];
  }

 private:
  Causal causal_;
};

}  // namespace weft
