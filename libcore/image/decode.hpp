#pragma once

#include <cstdint>
#include <vector>

#include "objective/row.hpp"

namespace weft {

inline constexpr int64_t kMostImagePixels = int64_t{1} << 28;
inline constexpr int64_t kMostImageBytes = int64_t{1} << 30;

/// Rows of red, green and blue bytes.
struct Bitmap {
  int64_t height = 0, width = 0;
  std::vector<uint8_t> bytes = {};
};

/// Refuses, by its header alone, what is no PNG or JPEG or is too large.
void check_image(const EncodedImage& image);

/// Upright by its EXIF tag, and without its alpha, as Pillow converts it. It also refuses one that is damaged.
Bitmap decode_image(const EncodedImage& image);

}  // namespace weft
