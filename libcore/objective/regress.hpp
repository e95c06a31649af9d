#pragma once

#include "graph/ops/bias.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/squared_error.hpp"
#include "objective/classify.hpp"

namespace weft {

/// One score a row. The loss is the mean of the squared errors.
struct Regress final : Objective {
  Regress()
      : Objective({.name = "regress",
                   .task = "regression",
                   .summary = "predicts a row's score",
                   .labels_rows = true,
                   .regresses = true}) {}

  void set_targets(Row& row, const Annotations& given) const override { classify_.set_targets(row, given); }

  ValueId add_totals(Builder& builder, const Head& head) const override {
    const Shape tokens = builder.type(head.features).shape;
    ValueId scores = builder.emit(Product("bsh", "vh", "bsv"), {head.features, head.table});
    if (head.bias != kNone) scores = builder.emit(AddBias(), {scores, head.bias});
    const ValueId loss =
        builder.emit(SquaredError(), {scores, builder.input_of(batch::kTargets, {tokens[0], tokens[1]})});
    builder.add_total({kLossName, loss, 1});
    return loss;
  }

 private:
  Classify classify_;
};

}  // namespace weft
