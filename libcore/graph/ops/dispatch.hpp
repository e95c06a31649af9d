#pragma once

#include "graph/op.hpp"

// The ops that bring tokens to their experts and back. Only the compiler adds them.
//
// A pick's slot is its place among all picks, sorted by expert and then by token. Bounds are [1, experts + 1] slots, at
// which each expert's picks start and the last one's end. A buffer of rows holds the slots from the first bound to the
// last, and its other rows are never read. Bounds are split over the ranks that share the experts, so their origin
// tells a rank which experts are its own.
namespace weft {

/// picks -> (each slot's pick, each pick's slot or kNone, the bounds of all slots), for one rank's experts.
struct SortPicks final : NamedOp<SortPicks> {
  static constexpr std::string_view kName = "sort_picks";
  int64_t experts;

  explicit SortPicks(int64_t own_experts) : experts(own_experts) {}
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    return {{"bsk"}, {"bsk", "bsk", "pn"}, std::vector(3, DType::kI32), "", {{'p', 1}, {'n', experts + 1}}};
  }
};

/// The bounds of all slots -> (those of this round, which has room for that many rows[, `worth` if it is an extra round
/// that has any, and otherwise 0]).
struct RoundBounds final : NamedOp<RoundBounds> {
  static constexpr std::string_view kName = "round_bounds";
  int64_t room;
  double worth;  ///< 0 for no second output

  RoundBounds(int64_t rows, double share) : room(rows), worth(share) {}
  [[nodiscard]] bool takes_addend(int output) const override { return output == 1; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    Signature signature{{"pn"}, {"pn"}, {DType::kI32, DType::kF64}};
    if (worth != 0) signature.outputs.emplace_back("");
    return signature;
  }
};

/// Every rank's bounds over all experts -> (the expert of each row that reaches this rank in this round of an
/// all-to-all, and then kNone[, as RoundBounds has it]). Rows arrive by sender, and then in its order. The first output
/// is split as bounds are.
struct LabelArrivals final : NamedOp<LabelArrivals> {
  static constexpr std::string_view kName = "label_arrivals";
  int64_t room;
  double worth;

  LabelArrivals(int64_t rows, double share) : room(rows), worth(share) {}
  [[nodiscard]] bool takes_addend(int output) const override { return output == 1; }
  [[nodiscard]] Signature signature(const Types& /*inputs*/) const override {
    Signature signature{{"rn"}, {"pck"}, {DType::kI32, DType::kF64}, "", {{'p', 1}, {'c', room}, {'k', 1}}};
    if (worth != 0) signature.outputs.emplace_back("");
    return signature;
  }
};

/// (x, each slot's pick, bounds) -> rows, each a copy of its slot's token.
struct SpreadRows final : NamedOp<SpreadRows> {
  static constexpr std::string_view kName = "spread_rows";
  int64_t room;

  explicit SpreadRows(int64_t rows) : room(rows) {}
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"bsh", "bsk", "pn"}, {"ch"}, {inputs.at(0).dtype}, "", {{'c', room}}};
  }
};

/// (rows, each pick's slot, bounds) -> for each token the sum of its rows, in the order of its picks.
struct CombineRows final : NamedOp<CombineRows> {
  static constexpr std::string_view kName = "combine_rows";

  [[nodiscard]] bool takes_addend(int /*output*/) const override { return true; }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"ch", "bsk", "pn"}, {"bsh"}, {inputs.at(0).dtype}};
  }
};

}  // namespace weft
