#pragma once

#include "checkpoint/pieces.hpp"
#include "data/source.hpp"
#include "model/layer_type.hpp"

namespace weft {

/// A model to sample from.
struct TrainedModel {
  ModelSpec spec;
  int64_t window = 0;  ///< how many of the latest tokens it sees
  bool tokens_are_bytes = false;
  PieceReader weights;
  TextCoding coding;
  Ids stop_tokens = {};  ///< besides the tokenizer's
  /// Whether its tokens are known to meet only in causal attention.
  bool can_cache = false;
};

/// Opens a run's newest checkpoint, a checkpoint file, a model's folder, a layer file, or an adapter's folder with the
/// model that it names. An adapter is merged into the weights.
TrainedModel open_trained_model(const Path& path, const LayerTypes& types, const Path& adapter = {});

}  // namespace weft
