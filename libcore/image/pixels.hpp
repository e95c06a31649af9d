#pragma once

#include "hf/preprocessor.hpp"
#include "job/choices.hpp"
#include "objective/row.hpp"

namespace weft {

/// An image as the model takes it, with the bits of fp32. What is random in `augmentation` follows from `key` alone.
std::vector<int32_t> pixels_of(const EncodedImage& image, const Preprocessor& preprocessor,
                               Augmentation augmentation = Augmentation::kNone, uint64_t key = 0);

}  // namespace weft
