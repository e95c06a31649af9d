#pragma once

#include "objective/objective.hpp"

namespace weft {

/// An encoder reads the source, and a decoder predicts each token of the target from those before it.
struct Seq2Seq final : Objective {
  Seq2Seq()
      : Objective({.name = "seq2seq",
                   .task = "seq2seq",
                   .summary = "predicts a target from its source",
                   .has_source = true}) {}

  void set_targets(Row& row, const Annotations& given) const override { row.targets = given.token_labels; }

  void write_inputs(const Row& row, const InputSink& put) const override {
    Objective::write_inputs(row, put);
    put(batch::kSource, row.source, 0);
    put(batch::kSourceSegments, std::vector<int32_t>(row.source.size(), 1), 0);
  }
};

}  // namespace weft
