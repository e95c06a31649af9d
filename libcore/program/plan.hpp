#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "program/timeline.hpp"
#include "target/target.hpp"

namespace weft {

struct Optimizer;

enum class Offload : uint8_t {
  kNone,
  kOptimizer,  ///< masters and the optimizer's slots
  kAll,        ///< weights and gradients too
};

/// Parameters that lie end to end in one flat buffer, and are sharded, moved and stepped together.
struct ChunkPlan {
  std::vector<int> parameters = {};
  Axes partial = {};               ///< over which their gradients are partial sums
  std::vector<int> pp_ranks = {};  ///< the pipeline ranks that have a replica, if there are several
  int shards = 1;                  ///< the dp ranks that each keep a part of it
  int stride = 1;                  ///< how far apart those are along dp. Experts' replicas lie ep apart
  Offload offload = Offload::kNone;
  bool pools_weights = false;  ///< whether they are whole only while they have a block, and not all the time
  bool pools_gradients = false;
  bool is_private = false;  ///< it is no part of the chunk search, and never takes a block
};

/// Parameters that follow one another in a chunk with no padding, so that one product can take them all.
struct WeightGroup {
  std::vector<int> parameters;
  /// Weights that are stored as [in, out] lie side by side, with this many dimensions as their rows; 0 for the others.
  int row_dims = 0;
};

/// How one pipeline rank keeps its parameters.
struct StatePlan {
  std::vector<ChunkPlan> chunks;
  int weight_blocks = 0;
  int gradient_blocks = 0;
  std::vector<WeightGroup> groups = {};
};

/// Where each part of a model goes. One plan serves a job's training and evaluation graphs alike.
struct Plan {
  Mesh mesh;
  Target target;
  std::vector<ShardSpec> parameter_specs;
  Axes sequence_axes = {};                          ///< split the sequence in every op that has no other use for them
  std::vector<int> stage_of_unit = {};              ///< ascending
  Schedule schedule = {};                           ///< which also gives each stage its place along pp
  int micro_batch = 1;                              ///< rows of one microbatch on one data-parallel replica
  int64_t most_logits_bytes = 0;                    ///< bounds the run of tokens that the head takes at a time
  std::shared_ptr<const Optimizer> optimizer = {};  ///< without one, the arena holds only weights
  std::vector<bool> recomputed = {};                ///< by node of the sharded training graph; or empty
  std::vector<StatePlan> state = {};  ///< by pipeline rank; if empty, nothing is sharded over dp or offloaded
  int zero_group = 1;                 ///< consecutive dp ranks that share out a chunk
  bool offloads_to_files = false;
  std::map<int, FactorAxes> axes_of_unit = {};  ///< of the ops that do not follow their inputs
  /// Of a row, if tokens meet only in attention, so that padding can be left out without a trace; otherwise 0.
  int64_t separable_tokens = 0;
  /// Where a pair's rejected answer starts, if each answer has a row of the graph to itself; otherwise 0.
  int64_t rejected_start = 0;
  bool overlaps = false;   ///< whether the passes' collectives may run beside their kernels
  int overlap_pieces = 0;  ///< of a product and its collective; 0 for as many as pay

  [[nodiscard]] int stages() const { return schedule.stages(); }
  [[nodiscard]] int stage_of(const Node& node) const { return stage_of_unit.at(node.unit); }
  [[nodiscard]] int rank_of(const Node& node) const { return schedule.rank_of_stage.at(stage_of(node)); }
};

/// As Stage has them.
std::vector<std::string> layers_of_stage(const Plan& plan, const Graph& graph, int stage);
std::string to_string(const Plan& plan, const Graph& graph);

}  // namespace weft
