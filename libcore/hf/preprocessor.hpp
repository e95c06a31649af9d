#pragma once

#include <array>

#include "hf/config.hpp"

namespace weft {

/// Of what a model takes, and of what an image is resized to on the way.
inline constexpr int64_t kLongestImageSide = 1 << 12;

/// In Pillow's numbering.
enum class Resampling : uint8_t { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming };

/// What a preprocessor_config.json says: resize, cut out the middle, scale and normalise.
struct Preprocessor {
  /// One that names no type is taken for its model's, which for one without patches is ConvNext's.
  Preprocessor(const Config& config, bool has_patches);

  bool resizes, crops = false;
  /// With a shortest edge, an image keeps its proportions.
  int64_t resized_height = 0, resized_width = 0, shortest_edge = 0;
  int64_t height = 0, width = 0;  ///< in the end
  Resampling resampling;
  /// For each colour, what each value of a byte becomes.
  std::array<std::array<float, 256>, 3> levels{};
  std::string text;
};

/// The folder's; or else one that resizes to that shape, and maps bytes to between -1 and 1.
Config read_preprocessor_config(const Path& folder, int64_t height, int64_t width);

}  // namespace weft
