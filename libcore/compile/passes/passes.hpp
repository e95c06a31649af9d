// The compiler's passes, in the order that compile.cpp's table runs them. Each has its own source file, and a file of
// before-and-after tests in tests/compile/passes.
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

/// Adds the backward pass. For a zero-bubble schedule, the nodes that give only weights' gradients get a phase of their
/// own.
Graph add_backward(Graph graph, const Plan& plan);

/// Gives every value its spec, and adds a Reshard wherever that is not the one its reader needs.
Graph insert_reshards(Graph graph, const Plan& plan, const Placement& placement);

/// Has the backward pass compute the plan's recomputed nodes again, each just before it is first needed.
Graph recompute(Graph sharded, const Plan& plan);

/// Folds biases into products, and additions into the ops that compute one of their terms or the norm that
/// reads their sum.
Graph fuse(Graph graph, const Plan& plan);

/// Rotates queries and keys in one op, which also takes in the RMS norms of their heads; and their gradients likewise.
Graph fuse_rotations(Graph graph, const Plan& plan);

/// Has every stage between a value's maker and its reader pass it on, so that messages go only to neighbours.
Graph add_relays(Graph graph, const Plan& plan);

/// Lowers to local shapes, and cuts each stage into its forward, backward and weights lists of instructions.
Program cut_stages(const Graph& graph, const Plan& plan);

/// Replaces each HeadLoss with products and loss kernels over bounded runs of tokens.
Program expand_head(Program program, const Plan& plan);

/// Makes one product of those whose weights lie together and that share an input, as Q, K and V do; and of their
/// gradients. What they wrote or read becomes columns of one buffer.
Program merge_products(Program program);

/// On a GPU in bf16, moves GELUs and biases' gradients into the products beside them.
Program add_epilogues(Program program);

/// Replaces each layer's experts, and their gradient, with a dispatch and grouped products in bounded rounds.
Program expand_experts(Program program);

/// Has each row's attention gather its keys and values over cp, and tells dropout and DPO the order of the tokens.
Program expand_context(Program program);

/// Cuts a product and the collective before or after it into pieces of tokens, so that the two can overlap.
Program cut_pieces(Program program, const Plan& plan);

/// Starts the passes' collectives early and finishes them late, with weights' gradients in between.
Program overlap_collectives(Program program, const Plan& plan);

/// Rounds the operands of fp8 products, each once, and saves them rounded for the backward pass where that is all that
/// it reads.
Program quantize_products(Program program);

/// Gives each pipeline rank its order of passes, with the sends, receives and waits between them.
Program add_timelines(Program program, const Plan& plan);

/// Adds the moves that fetch each chunk's weights before their use and pass its gradients on after it.
Program add_moves(Program program, const Plan& plan);

/// Sums tied weights' gradients across the pipeline and the totals over all ranks, and then steps each chunk by its
/// rule.
Program add_update(Program program, const Plan& plan);

/// Gives each started move one of as few handles as will do.
Program assign_handles(Program program);

/// In a step of one microbatch, puts saved values into the memory of gradients that are written after their last use.
Program lend_gradients(Program program);

/// Gives kernels their workspaces, every buffer its offset, and every microbatch its slots.
Program allocate(Program program);

}  // namespace weft
