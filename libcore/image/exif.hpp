#pragma once

#include <string_view>

#include "image/decode.hpp"

namespace weft {

/// The EXIF block among a JPEG's first segments; empty if there is none.
std::string_view exif_of_jpeg(std::string_view jpeg);

/// Turned and mirrored as the block's orientation asks. One that cannot be read asks nothing.
Bitmap upright(Bitmap bitmap, std::string_view exif);

}  // namespace weft
