#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/random.hpp"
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
  bool has_gradient = true;
};

std::vector<OpCase> op_table();
/// Its rows for the general ops, as users compose them.
std::vector<OpCase> general_op_rows();
std::vector<OpCase> attention_rows();
std::vector<OpCase> image_op_rows();
std::vector<OpCase> cached_attention_rows();
std::vector<OpCase> expert_rows();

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

inline constexpr uint64_t kSite = 5;

template <class ConcreteOp>
auto just(const ConcreteOp& op) {
  return [op](Builder& builder, const Values& inputs) { return builder.emit(op, inputs); };
}

inline int64_t whole(double value) { return static_cast<int64_t>(value); }

inline double dropout_factor(uint64_t key, int64_t counter, float probability) {
  const bool dropped = static_cast<int32_t>(draw32(key, counter) >> 8) < drop_threshold(probability);
  return dropped ? 0 : 1 / (1 - static_cast<double>(probability));
}

}  // namespace weft::test
