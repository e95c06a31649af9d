#pragma once

#include <string>
#include <vector>

#include "checkpoint/pieces.hpp"
#include "hf/safetensors.hpp"
#include "model/model.hpp"

namespace weft {

/// Each weight depends on the seed, its tensor's name and its place in the whole tensor.
PieceReader random_weights(uint64_t seed);

/// Reads only the bytes of each piece. Refuses a tensor that is missing or misshapen, and gives notice of unused ones.
/// A head that the model says may be absent is drawn from `seed`.
PieceReader pretrained_weights(SafeTensors stored, const Path& folder, const ModelSpec& model,
                               const std::vector<Storage>& tensors, uint64_t seed, std::vector<std::string>& notices);

/// Reads a tensor from those, if they have one of its very name.
PieceReader weights_among(SafeTensors tensors, PieceReader others);

/// Tells one model's weights from another's, whatever their files are called: by all the values of a small model, and
/// by samples of each tensor of a large one. Never 0.
uint64_t weights_checksum(const SafeTensors& stored);

enum class Unreadable : uint8_t { kIsRefused, kCountsAsNone };

/// Of model.path's weights; 0 without any.
uint64_t starting_weights_checksum(const Path& model, Unreadable unreadable = Unreadable::kIsRefused);

}  // namespace weft
