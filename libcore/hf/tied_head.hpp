#pragma once

// A T5's config does not tell whether its head is its embedding. Transformers looks at the weights, and takes
// tie_word_embeddings = false only to mean that the decoder's outputs are not scaled.

#include "hf/config.hpp"

namespace weft {

inline bool scales_decoder_outputs(const Config& config) {
  return config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true));
}

/// The config's text, with tie_word_embeddings as the folder's weights have it, if it is a T5's.
std::string with_head_as_stored(const Config& config, const Path& folder);

}  // namespace weft
