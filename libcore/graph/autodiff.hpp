#pragma once

#include <algorithm>

#include "graph/builder.hpp"

namespace weft {

/// What an op sees while it writes its gradient.
class Gradient : public Builder {
 public:
  /// `incoming` has the gradient of each output, or kNone.
  Gradient(Graph& graph, Node forward, Values incoming)
      : Builder(graph, forward.unit, forward.origin),
        forward_(std::move(forward)),
        incoming_(std::move(incoming)),
        is_taken_(incoming_.size()),
        given_(forward_.inputs.size(), kNone) {}

  [[nodiscard]] const Values& inputs() const { return forward_.inputs; }
  [[nodiscard]] ValueId input(int index) const { return forward_.inputs.at(index); }
  [[nodiscard]] ValueId output(int index) const { return forward_.outputs.at(index); }

  /// The gradient of an output; kNone if nothing reads that.
  ValueId incoming(int output = 0);
  /// The gradient of an output that is a loss, which is its weight among the graph's totals; 0 for any other.
  float loss_weight(int output);
  void give(int input, ValueId gradient) { given_.at(input) = gradient; }
  void give_in_order(const Values& gradients) { std::ranges::copy(gradients, given_.begin()); }
  /// For an op whose gradient op computes a total too, which leaves the forward node dead.
  void replace_total(int output, ValueId value);

  /// By input. Fails if the op has ignored the gradient of one of its outputs.
  [[nodiscard]] const Values& given() const;

 private:
  Node forward_;
  Values incoming_;
  std::vector<bool> is_taken_;
  Values given_;
};

/// Adds the backward pass of the weighted sum of a graph's losses, and lists the parameters' gradients.
/// For a graph without losses, `result_gradient` is the gradient to start from.
Graph differentiate(Graph graph, ValueId result_gradient = kNone);

}  // namespace weft
