// A model's forward graph, as it is for writing text.
#pragma once

#include "sample/trained_model.hpp"

namespace weft {

namespace batch {
/// The slot of the cache that holds the token's text; kNone for padding.
inline constexpr BatchInput kCacheSlots{"cache_slots"};
/// Its place in that slot, which is its position, but for a model's first_position.
inline constexpr BatchInput kCachePlaces{"cache_places"};
/// The places of the tokens whose logits are wanted.
inline constexpr BatchInput kWanted{"wanted"};
}  // namespace batch

struct SamplingShape {
  int64_t slots = 1;   ///< the texts that are under way at once
  int64_t window = 1;  ///< the tokens that each of them keeps
  DType precision = DType::kF32;
  int64_t source = 0;  ///< the tokens of an encoder-decoder's prompt, which the window does not count
};

/// It takes `tokens` tokens, and gives the logits of as many as there are slots. If the model can cache, they may be of
/// any of the texts, and graphs that differ only in `tokens` have the same state. Otherwise they are one whole text.
Graph sampling_graph(const TrainedModel& model, const SamplingShape& shape, int64_t tokens,
                     int64_t vocabulary_multiple);

}  // namespace weft
