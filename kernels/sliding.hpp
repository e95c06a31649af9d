#pragma once

#include "graph/ops/sliding.hpp"
#include "runtime/device.hpp"

namespace weft {

/// How a window's places, counted over [batch, rows, columns], lie on the pixels of x.
struct SlidingGrid {
  SlidingGrid(const Sliding& sliding, const Shape& x)
      : window(sliding),
        height(x[1]),
        width(x[2]),
        channels(x[3]),
        rows(sliding.places_in(height)),
        columns(sliding.places_in(width)) {}

  [[nodiscard]] WEFT_PORTABLE int64_t taps() const { return window.side * window.side; }

  /// The pixel under one tap of the window at a place; negative if that lies outside.
  [[nodiscard]] WEFT_PORTABLE int64_t pixel_at(int64_t place, int64_t tap) const {
    const int64_t row = place / columns % rows * window.stride + tap / window.side - window.padding();
    const int64_t column = place % columns * window.stride + tap % window.side - window.padding();
    if (row < 0 || row >= height || column < 0 || column >= width) return -1;
    return (place / (columns * rows) * height + row) * width + column;
  }

  /// The place whose window has that tap on a pixel; negative if there is none.
  [[nodiscard]] WEFT_PORTABLE int64_t place_at(int64_t pixel, int64_t tap) const {
    const int64_t row = pixel / width % height + window.padding() - tap / window.side;
    const int64_t column = pixel % width + window.padding() - tap % window.side;
    if (row < 0 || column < 0 || row % window.stride != 0 || column % window.stride != 0) return -1;
    if (row / window.stride >= rows || column / window.stride >= columns) return -1;
    return (pixel / (width * height) * rows + row / window.stride) * columns + column / window.stride;
  }

  Sliding window;
  int64_t height, width, channels, rows, columns;
};

}  // namespace weft
