#pragma once

#include "graph/ops/grouped.hpp"
#include "kernels/dispatch.hpp"

namespace weft {

/// A GroupedProduct as one plain product for each expert, for the kernels of every device.
struct Grouping {
  explicit Grouping(const KernelCall& call)
      : bounds(call.inputs[2]),
        sums_rows(call.op_as<GroupedProduct>().form == GroupedForm::kWeights),
        shared(call.op_as<GroupedProduct>().matrix_form(call.inputs[0].type.shape, call.inputs[1].type.shape, 0)),
        strides{shared.row_width(0), shared.row_width(1), shared.n},
        scale(call.op_as<GroupedProduct>().scale) {}

  [[nodiscard]] WEFT_PORTABLE MatrixForm form(int expert) const {
    MatrixForm own = shared;
    (sums_rows ? own.k : own.m) = bounds.rows(expert);
    return own;
  }
  // Where an expert's matrices start, in elements.
  [[nodiscard]] WEFT_PORTABLE int64_t lhs(int expert) const { return bounds.first_row(expert) * strides.lhs; }
  [[nodiscard]] WEFT_PORTABLE int64_t rhs(int expert) const {
    return (sums_rows ? bounds.first_row(expert) : expert * shared.k) * shared.n;
  }
  [[nodiscard]] WEFT_PORTABLE int64_t out(int expert) const {
    return (sums_rows ? expert * shared.m : bounds.first_row(expert)) * shared.n;
  }

  Bounds bounds;
  bool sums_rows;     ///< an expert's rows are its product's k, and not its m
  MatrixForm shared;  ///< with 0 for those
  MatrixStrides strides;
  float scale;
};

}  // namespace weft
