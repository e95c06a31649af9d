#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "hf/config.hpp"
#include "model/adapter.hpp"
#include "model/mixture.hpp"
#include "model/task.hpp"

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
  Mixture mixture = {};
  bool normalises_batches = false;
  std::string class_prefix = {};  ///< of its classes in Transformers, such as Bert; empty if it has no classifier there
};

using BlockHalf = std::function<ValueId(LayerBuilder&, ValueId, int64_t depth)>;

/// The embedding, each block's two halves, and the head. Without `mlp`, a block is the one layer that `attend` builds.
std::vector<LayerSpec> transformer_layers(int64_t blocks, decltype(LayerSpec::build) embed, const BlockHalf& attend,
                                          const BlockHalf& mlp, decltype(LayerSpec::build) head);

/// Refuses a family, or a value of its config, that is not supported.
ModelSpec describe_model(const Config& config, const LayerTypes& types);
ModelSpec describe_model(const Config& config);

enum class Purpose : uint8_t {
  kTraining,    ///< the loss, with dropout
  kEvaluation,  ///< the loss
  kSampling,    ///< the logits
  kScoring,     ///< each row's loss
};

struct GraphOptions {
  Purpose purpose = Purpose::kTraining;
  int64_t batch = 1;  ///< rows of one microbatch, over all data-parallel replicas
  int64_t seq_len = 1;
  DType precision = DType::kF32;
  int64_t vocabulary_multiple = 1;  ///< the vocabulary is padded to this
  bool is_packed = false;           ///< whether a row may hold several
  int64_t positions = 0;            ///< where a cache lets them run past seq_len
  int64_t context = 0;  ///< the length that rotary scalings go by, whatever the padding; 0 for all the positions
  Adapter adapter = {};
  double beta = 0;          ///< DPO's
  int64_t scored_rows = 0;  ///< that one run of a scoring program takes
  int expert_ranks = 1;
  Dispatch dispatch = Dispatch::kAuto;
  Balancing balancing = {Balance::kNone};
  int64_t source_len = 0;  ///< of an encoder-decoder, whose seq_len is its target's; 0 for the same
  int64_t norm_group = 1;  ///< the rows that share batch normalisation's statistics
};

/// The forward graph of one microbatch.
Graph build_graph(const ModelSpec& model, const GraphOptions& options);

/// The whole tensors that a checkpoint of this graph holds, each once, in the order of first use.
std::vector<Storage> stored_tensors(const Graph& graph);
/// Whether it is neither an adapter's nor only for training.
bool is_of_model(const std::string& tensor);

/// The whole tensors of the model itself.
std::vector<Storage> model_tensors(const Graph& graph);

}  // namespace weft
