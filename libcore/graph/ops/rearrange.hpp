#pragma once

#include "graph/op.hpp"

namespace weft {

/// A flat tensor -> a strided selection of it, as [1, elements]. Only the compiler uses it, to slice a tensor or to put
/// its parts in the order that a collective has them. The output's first dimension is split over mesh axes, so its
/// origin there tells each rank which of the `starts` is its own.
struct Rearrange final : NamedOp<Rearrange> {
  static constexpr std::string_view kName = "rearrange";
  static constexpr int kMostLoops = 16;
  static constexpr int64_t kZeros = -1;  ///< as a start, gives zeros

  struct Loop {
    int64_t count, stride;
  };
  std::vector<Loop> loops;  ///< outermost first
  int64_t run = 1;          ///< the contiguous elements inside the loops
  std::vector<int64_t> starts = {0};
  bool scatters = false;  ///< the other way: the input goes to those places of the output, whose others stay

  [[nodiscard]] int64_t runs() const {
    int64_t count = 1;
    for (const Loop& loop : loops) count *= loop.count;
    return count;
  }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"n"}, {"pm"}, {inputs.at(0).dtype}, "", {{'p', 1}, {'m', runs() * run}}};
  }
  [[nodiscard]] double traffic(const Types& inputs, const Types& outputs, bool /*has_addend*/) const override {
    return static_cast<double>(2 * (scatters ? inputs : outputs)[0].bytes());
  }
};

}  // namespace weft
