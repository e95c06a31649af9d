#pragma once

#include <cstdint>

#include "base/portable.hpp"

namespace weft {

/// A square window that slides over an image's features, which are [batch, height, width, channels]. It is centred on
/// every `stride`th pixel, from the first on, and what lies outside the image is left out.
struct Sliding {
  int64_t side = 1, stride = 1;

  [[nodiscard]] WEFT_PORTABLE int64_t padding() const { return (side - 1) / 2; }
  [[nodiscard]] WEFT_PORTABLE int64_t places_in(int64_t length) const {
    return (length + 2 * padding() - side) / stride + 1;
  }
  [[nodiscard]] bool is_pointwise() const { return side == 1 && stride == 1; }
};

}  // namespace weft
