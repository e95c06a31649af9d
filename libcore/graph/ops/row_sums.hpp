#pragma once

#include "graph/op.hpp"

namespace weft {

/// (fp32 values [batch, seq], rows) -> for each of a step's `count` rows, the sum of its values, in fp64; or 0 if it is
/// not in this microbatch.
struct RowSums final : NamedOp<RowSums> {
  static constexpr std::string_view kName = "row_sums";
  int64_t count;

  explicit RowSums(int64_t rows) : count(rows) {}

  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"bs", "b"}, {"r"}, {DType::kF64}, "r", {{'r', count}}};
  }
};

}  // namespace weft
