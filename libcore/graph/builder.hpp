#pragma once

#include <memory>
#include <utility>

#include "graph/graph.hpp"

namespace weft {

/// Appends nodes to a graph: forward ones to its last layer, each a unit of its own, or backward ones to one unit.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(Graph& graph, int unit, int origin) : graph_(graph), unit_(unit), phase_(Phase::kBackward), origin_(origin) {}

  template <class ConcreteOp>
  Values emit_all(ConcreteOp op, Values inputs) {
    // A forward node is its own origin.
    const int origin = phase_ == Phase::kForward ? count_of(graph_.nodes) : origin_;
    const int unit = phase_ == Phase::kForward ? graph_.add_unit() : unit_;
    auto shared = std::make_shared<const ConcreteOp>(std::move(op));
    return graph_.add_node({std::move(shared), std::move(inputs), {}, {}, unit, phase_, origin});
  }

  /// Returns the op's first output.
  template <class ConcreteOp>
  ValueId emit(ConcreteOp op, Values inputs) {
    return emit_all(std::move(op), std::move(inputs)).front();
  }

  ValueId input_of(const BatchInput& input, Shape shape) { return graph_.add_input(input, std::move(shape)); }
  void add_total(Total total) { graph_.totals.push_back(std::move(total)); }

  [[nodiscard]] TensorType type(ValueId id) const { return graph_.values.at(id).type; }

 protected:
  [[nodiscard]] Graph& graph() const { return graph_; }

 private:
  Graph& graph_;
  int unit_ = kNone;
  Phase phase_ = Phase::kForward;
  int origin_ = kNone;
};

}  // namespace weft
