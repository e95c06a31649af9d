// The compiler's passes, in the order that they run. Each has its own source file.
#pragma once

#include <map>
#include <vector>

#include "program/plan.hpp"
#include "program/program.hpp"

namespace weft {

/// For each node of the forward graph.
using Placement = std::vector<FactorAxes>;

/// Follows the parameters' specs, and the batch's split over dp, through the forward graph.
/// The plan's sequence axes go to the sequence in every op that leaves them unused.
/// An op that the plan names takes dp from its inputs, and nothing else.
Placement place(const Graph& forward, const Plan& plan);
std::string to_string(const Placement& placement, const Graph& forward, const Mesh& mesh);

/// The spec of a parameter, a constant or a batch input.
ShardSpec given_spec(const Value& value, const Plan& plan);
/// The axes that an op takes from its inputs' specs. Parameters have the first say, but dp stays with the batch.
FactorAxes inherit_axes(const Graph& graph, const Node& node, const Signature& signature, const Mesh& mesh);
Axes axes_of(const FactorAxes& factors);
/// The spec that an op's operand with these factors has. An output is partial over the factors that it lacks.
ShardSpec input_spec(const std::string& factors, const FactorAxes& axes);
ShardSpec output_spec(const std::string& factors, const FactorAxes& axes);

/// Gives every value its spec, and adds a Reshard wherever that is not the one its reader needs.
Graph insert_reshards(Graph graph, const Plan& plan, const Placement& placement);

/// Folds biases into products, and additions into the ops that compute one of their terms or the norm that
/// reads their sum.
Graph fuse(Graph graph, const Plan& plan);

/// Rotates queries and keys in one op, which also takes in the RMS norms of their heads; and their gradients likewise.
Graph fuse_rotations(Graph graph, const Plan& plan);

/// Has every stage between a value's maker and its reader pass it on, so that messages go only to neighbours.
Graph add_relays(Graph graph, const Plan& plan);

/// Lowers to local shapes, and cuts each stage into its forward, backward and weights blocks.
Program cut_stages(const Graph& graph, const Plan& plan);

/// Replaces each HeadLoss with products and loss kernels over bounded runs of tokens.
Program expand_head(Program program, const Plan& plan);

/// Makes one product of those whose weights lie together and that share an input, as Q, K and V do; and of their
/// gradients. What they wrote or read becomes columns of one buffer.
Program merge_products(Program program);

/// On a GPU in bf16, moves GELUs and biases' gradients into the products beside them.
Program add_epilogues(Program program);

/// Adds the update, and the moves that fetch each chunk's weights before their use and pass its gradients on after it.
Program add_moves(Program program, const Plan& plan);

}  // namespace weft
