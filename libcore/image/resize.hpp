#pragma once

#include "hf/preprocessor.hpp"
#include "image/decode.hpp"

namespace weft {

/// Along one axis: `count` pixels from `first` on are resized to `resized`, of which `kept` stay, after `skipped`.
struct Resizing {
  int64_t first, count, resized, skipped, kept;
};

/// It gives Pillow's very bytes: the filter widens as the image shrinks, columns go before rows, and each pass rounds.
Bitmap resized(const Bitmap& bitmap, const Resizing& rows, const Resizing& columns, Resampling resampling);

}  // namespace weft
