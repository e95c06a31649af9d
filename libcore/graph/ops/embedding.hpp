#pragma once

#include "graph/autodiff.hpp"

namespace weft {

/// (ids, incoming) -> the table's gradient, in fp32.
struct EmbeddingGrad final : NamedOp<EmbeddingGrad> {
  static constexpr std::string_view kName = "embedding_grad";
  int64_t table_rows;
  int64_t frozen_row;

  EmbeddingGrad(int64_t rows, int64_t frozen) : table_rows(rows), frozen_row(frozen) {}
  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }

  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"bs", "bsh"}, {"vh"}, {DType::kF32}, "", {{'v', table_rows}}};
  }

  [[nodiscard]] double traffic(const Types& inputs, const Types& /*outputs*/, bool /*has_addend*/) const override {
    return static_cast<double>(inputs[1].bytes() + 2 * inputs[1].elements() * size_of(DType::kF32));
  }
};

/// (table, ids) -> the table's rows. A shard of the table gives zeros for the ids of other shards.
struct Embedding final : NamedOp<Embedding> {
  static constexpr std::string_view kName = "embedding";
  int64_t frozen_row;  ///< a padding token's, which gets no gradient; or kNone

  explicit Embedding(int64_t frozen = kNone) : frozen_row(frozen) {}

  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"vh", "bs"}, {"bsh"}, {inputs.at(0).dtype}};
  }

  void differentiate(Gradient& gradient) const override {
    const EmbeddingGrad scatter(gradient.type(gradient.input(0)).shape[0], frozen_row);
    gradient.give(0, gradient.emit(scatter, {gradient.input(1), gradient.incoming()}));
  }

  [[nodiscard]] double traffic(const Types& /*inputs*/, const Types& outputs, bool /*has_addend*/) const override {
    return static_cast<double>(2 * outputs[0].bytes());
  }
};

}  // namespace weft
