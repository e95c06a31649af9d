#include "image/pixels.hpp"

#include <bit>
#include <cmath>

#include "base/error.hpp"
#include "base/random.hpp"
#include "image/resize.hpp"

namespace weft {
namespace {

using Resizings = std::array<Resizing, 2>;

Resizings of_middle(const Bitmap& bitmap, const Preprocessor& wanted, const std::string& name) {
  int64_t height = wanted.resizes ? wanted.resized_height : bitmap.height;
  int64_t width = wanted.resizes ? wanted.resized_width : bitmap.width;
  if (wanted.resizes && wanted.shortest_edge > 0) {
    const int64_t shortest = std::min(bitmap.height, bitmap.width);
    height = wanted.shortest_edge * bitmap.height / shortest;
    width = wanted.shortest_edge * bitmap.width / shortest;
  }
  const bool fits = wanted.crops ? height >= wanted.height && width >= wanted.width
                                 : height == wanted.height && width == wanted.width;
  if (!wanted.resizes && !fits)
    refuse("{}: has {} by {} pixels, but the model takes {} by {}; set do_resize in {}", name, height, width,
           wanted.height, wanted.width, kPreprocessorName);
  return {{{0, bitmap.height, height, (height - wanted.height) / 2, wanted.height},
           {0, bitmap.width, width, (width - wanted.width) / 2, wanted.width}}};
}

/// Inception's crop: 8% to all of the area, with sides from 3 : 4 to 4 : 3. Nothing if ten tries do not fit.
std::optional<Resizings> of_random_part(const Bitmap& bitmap, const Preprocessor& wanted, uint64_t key) {
  uint64_t draws = 1;
  const auto between = [&](double least, double most) { return least + (most - least) * draw_uniform(key, draws++); };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = between(0.08, 1) * static_cast<double>(bitmap.height * bitmap.width);
    const double ratio = std::exp(between(std::log(0.75), -std::log(0.75)));
    const int64_t height = std::llround(std::sqrt(area / ratio));
    const int64_t width = std::llround(std::sqrt(area * ratio));
    if (height < 1 || width < 1 || height > bitmap.height || width > bitmap.width) continue;
    const auto top = static_cast<int64_t>(between(0, static_cast<double>(bitmap.height - height + 1)));
    const auto left = static_cast<int64_t>(between(0, static_cast<double>(bitmap.width - width + 1)));
    return Resizings{{{top, height, wanted.height, 0, wanted.height}, {left, width, wanted.width, 0, wanted.width}}};
  }
  return std::nullopt;
}

}  // namespace

std::vector<int32_t> pixels_of(const EncodedImage& image, const Preprocessor& preprocessor, Augmentation augmentation,
                               uint64_t key) {
  const bool may_flip = augmentation == Augmentation::kFlip || augmentation == Augmentation::kCropAndFlip;
  const bool crops = augmentation == Augmentation::kCrop || augmentation == Augmentation::kCropAndFlip;
  const bool flips = may_flip && draw_uniform(key, 0) < 0.5;
  const Bitmap whole = decode_image(image);
  const std::optional<Resizings> part = crops ? of_random_part(whole, preprocessor, key) : std::nullopt;
  const auto [rows, columns] = part ? *part : of_middle(whole, preprocessor, image.name);
  const Bitmap bitmap = resized(whole, rows, columns, preprocessor.resampling);

  std::vector<int32_t> pixels;
  pixels.reserve(bitmap.bytes.size());
  for (int64_t row = 0; row < bitmap.height; ++row) {
    for (int64_t column = 0; column < bitmap.width; ++column) {
      const uint8_t* byte = &bitmap.bytes[3 * (row * bitmap.width + (flips ? bitmap.width - 1 - column : column))];
      for (const std::array<float, 256>& levels : preprocessor.levels)
        pixels.push_back(std::bit_cast<int32_t>(levels[*byte++]));
    }
  }
  return pixels;
}

}  // namespace weft
