#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/builder.hpp"
#include "model/layer_builder.hpp"

namespace weft::test {

using Numbers = std::vector<double>;

inline constexpr uint64_t kSeed = 11;
inline constexpr int64_t kStep = 3;

struct OpInput {
  Shape shape;
  /// Without any, the input is drawn at random and its gradient is checked.
  Numbers fixed = {};
  DType fixed_dtype = DType::kI32;
  BatchInput batch = batch::kTokens;  ///< for a row that is compiled
};

/// One row of the table: how to emit an op, and what it means, in plain double precision.
struct OpCase {
  std::string name;
  std::vector<OpInput> inputs;
  std::function<ValueId(LayerBuilder&, const Values&)> emit;
  std::function<Numbers(const std::vector<Numbers>&)> reference;
  bool is_compiled = false;  ///< a loss, whose kernels exist only after the compiler has expanded it
};

std::vector<OpCase> op_table();
/// Its rows for the general ops, as users compose them.
std::vector<OpCase> general_op_rows();

using In = const std::vector<Numbers>&;

template <class Element>
Numbers tabulate(int64_t count, const Element& element) {
  Numbers values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(element(i));
  return values;
}

template <class Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

}  // namespace weft::test
