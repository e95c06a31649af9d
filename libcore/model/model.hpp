#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "hf/config.hpp"
#include "objective/objective.hpp"

namespace weft {

class LayerBuilder;
class LayerTypes;

/// What most partitions cut between: the embedding, half a block, the head, or a layer file's layer. It holds no
/// memory.
struct LayerSpec {
  std::string name;
  /// Adds the layer's nodes, from the previous layer's output to its own.
  std::function<ValueId(LayerBuilder&, ValueId)> build;
  bool splits_after = false;
};

/// What a model takes from a row, and predicts.
struct Task {
  const Objective* objective = all_objectives().front();
  int64_t token_types = 0;
  int64_t labels = 0;  ///< a classifier's

  [[nodiscard]] const Objective::Facts& facts() const { return objective->facts; }
};

struct ModelSpec {
  std::string family;
  int64_t vocabulary = 0;
  int64_t context = 0;            ///< the positions that the config names
  bool context_is_limit = false;  ///< true where positions are a learned table
  std::string base_prefix;        ///< which published checkpoints may leave off their tensors' names
  std::vector<LayerSpec> layers = {};
  Task task = {};
  /// Of the tensors of each head that pretrained weights may lack, which then starts from random ones.
  std::vector<std::string> head_prefixes = {};
};

using BlockHalf = std::function<ValueId(LayerBuilder&, ValueId, int64_t depth)>;

/// The embedding, each block's two halves, and the head.
std::vector<LayerSpec> transformer_layers(int64_t blocks, decltype(LayerSpec::build) embed, const BlockHalf& attend,
                                          const BlockHalf& mlp, decltype(LayerSpec::build) head);

/// Refuses a family, or a value of its config, that is not supported.
ModelSpec describe_model(const Config& config, const LayerTypes& types);
ModelSpec describe_model(const Config& config);

enum class Purpose : uint8_t {
  kTraining,    ///< the loss, with dropout
  kEvaluation,  ///< the loss
  kSampling,    ///< the logits
};

struct GraphOptions {
  Purpose purpose = Purpose::kTraining;
  int64_t batch = 1;  ///< rows of one microbatch, over all data-parallel replicas
  int64_t seq_len = 1;
  DType precision = DType::kF32;
  int64_t vocabulary_multiple = 1;  ///< the vocabulary is padded to this
  bool is_packed = false;           ///< whether a row may hold several
  int64_t positions = 0;            ///< where a cache lets them run past seq_len
};

/// The forward graph of one microbatch.
Graph build_graph(const ModelSpec& model, const GraphOptions& options);

/// The whole tensors that a checkpoint of this graph holds, each once, in the order of first use.
std::vector<Storage> stored_tensors(const Graph& graph);

}  // namespace weft
