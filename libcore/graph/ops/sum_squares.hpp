#pragma once

#include <fmt/format.h>

#include "graph/op.hpp"

namespace weft {

/// gradients -> the sum of their squares, in fp64, divided by the number of ranks that hold the same ones.
struct SumSquares final : NamedOp<SumSquares> {
  static constexpr std::string_view kName = "sum_squares";
  int replicas;

  explicit SumSquares(int copies) : replicas(copies) {}
  [[nodiscard]] std::string attributes() const override { return fmt::format("replicas {}", replicas); }
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override { return {{"n"}, {""}, {DType::kF64}}; }
};

}  // namespace weft
