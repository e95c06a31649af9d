#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/batch_input.hpp"
#include "graph/op.hpp"
#include "graph/parameter.hpp"
#include "mesh/shard_spec.hpp"

namespace weft {

using ValueId = int;
using Values = std::vector<ValueId>;
inline constexpr int kNone = -1;

enum class Source : uint8_t { kNode, kBatch, kParameter, kConstant };
enum class Phase : uint8_t {
  kForward,
  kBackward,
  kWeights,  ///< the nodes that compute only parameters' gradients, where the schedule runs those apart
};

struct Value {
  TensorType type;  ///< at its global shape
  Source source = Source::kNode;
  int index = kNone;    ///< among the graph's inputs, parameters or constants
  ShardSpec spec = {};  ///< set when reshards are inserted
};

struct Node {
  std::shared_ptr<const Op> op;
  Values inputs;
  Values outputs;
  Values addends;  ///< for each output, a value that the kernel adds to it, or kNone
  int unit = 0;    ///< the op of the forward pass that it belongs to, and shares a stage with
  Phase phase = Phase::kForward;
  int origin = kNone;       ///< the node of the forward graph whose mesh axes this one takes
  bool is_adapter = false;  ///< whether it begins an adapter's branch

  /// Inputs and addends.
  [[nodiscard]] Values reads() const;
};

/// One term of a parameter's gradient. A parameter that is used twice has two.
struct GradientTerm {
  int parameter = kNone;
  ValueId value = kNone;
};

/// A scalar or a vector that a step sums over its microbatches and ranks, and reports by name.
struct Total {
  std::string name;
  ValueId value = kNone;
  float loss_weight = 0;  ///< what it counts for in the gradient; 0 for a metric
};
inline constexpr const char* kLossName = "loss";
inline constexpr const char* kRowLossesName = "rows";

/// The mesh axes that split each factor of one op.
using FactorAxes = std::map<char, Axes>;

/// One microbatch's computation at global shapes. Every node comes after those that it reads.
struct Graph {
  std::vector<std::string> layers;
  /// Units are what pipelines are cut between. They are the same in training and evaluation, which has no dropout.
  std::vector<int> layer_of_unit;
  Values layer_outputs;
  std::vector<int> split_markers;  ///< the layers that the model marks as ends of stages
  std::vector<std::pair<BatchInput, ValueId>> inputs;
  std::vector<Parameter> parameters;
  std::vector<Constant> constants;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<GradientTerm> gradients;
  std::vector<Total> totals;
  ValueId result = kNone;  ///< the last layer's output: the first of the totals, or the logits

  /// Adds a unit to the last layer.
  int add_unit();
  [[nodiscard]] const std::string& layer_of(const Node& node) const { return layers.at(layer_of_unit.at(node.unit)); }
  [[nodiscard]] int place_in_layer(const Node& node) const;
  /// A forward node's layer and its place there, such as block.3.mlp:2.
  [[nodiscard]] std::string name_of(const Node& node) const;

  ValueId add_value(Value value);
  /// Its value, which is added if it is new.
  ValueId add_input(const BatchInput& input, Shape shape);
  /// Appends a node and gives it new output values.
  Values add_node(Node node);

  [[nodiscard]] Types types(const Values& ids) const;
  /// For each value, the node that computes it, or kNone.
  [[nodiscard]] std::vector<int> producers() const;
  /// For each value, how often it is read by a node, or as a gradient, a total or the result.
  [[nodiscard]] std::vector<int> use_counts() const;
};

/// At the shapes that a rank holds, once the values have their specs.
Types local_types(const Graph& graph, const Mesh& mesh, const Values& ids);

/// Drops the nodes that no result, total or gradient depends on.
void drop_dead_nodes(Graph& graph);

/// Checks that values are computed once, before they are read, with the types that their ops state.
void verify(const Graph& graph);

/// With a mesh, it also shows each value's spec.
std::string to_string(const Graph& graph, const Mesh* mesh = nullptr);

}  // namespace weft
