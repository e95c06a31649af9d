#include "image/exif.hpp"

#include <algorithm>

namespace weft {
namespace {

/// 0 past the end.
size_t number_at(std::string_view bytes, size_t at, size_t width, bool is_big_endian) {
  size_t number = 0;
  for (size_t i = 0; i < width && at + width <= bytes.size(); ++i)
    number = number << 8U | static_cast<unsigned char>(bytes[at + (is_big_endian ? i : width - 1 - i)]);
  return number;
}

size_t orientation_in(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t at, size_t width) { return number_at(exif, at, width, exif.starts_with("MM")); };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t at = directory + 2 + entry * kEntryBytes;
    if (number(at, 2) == kOrientationTag) return number(at + 8, 2);
  }
  return 1;
}

}  // namespace

std::string_view exif_of_jpeg(std::string_view jpeg) {
  constexpr std::string_view kMark{"Exif\0\0", 6};
  constexpr size_t kExifSegment = 0xFFE1;
  constexpr size_t kScan = 0xFFDA;
  for (size_t at = 2; number_at(jpeg, at, 1, true) == 0xFF && number_at(jpeg, at, 2, true) != kScan;) {
    const size_t length = number_at(jpeg, at + 2, 2, true);
    if (length < 2) break;
    const std::string_view content = jpeg.substr(at + 4, length - 2);
    if (number_at(jpeg, at, 2, true) == kExifSegment && content.starts_with(kMark)) return content.substr(kMark.size());
    at += 2 + length;
  }
  return {};
}

Bitmap upright(Bitmap bitmap, std::string_view exif) {
  const size_t orientation = orientation_in(exif);
  if (orientation < 2 || orientation > 8) return bitmap;
  const bool transposes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Bitmap turned{transposes ? bitmap.width : bitmap.height, transposes ? bitmap.height : bitmap.width};
  turned.bytes.resize(bitmap.bytes.size());
  for (int64_t row = 0; row < bitmap.height; ++row) {
    for (int64_t column = 0; column < bitmap.width; ++column) {
      const int64_t y = reverses_rows ? bitmap.height - 1 - row : row;
      const int64_t x = reverses_columns ? bitmap.width - 1 - column : column;
      std::copy_n(&bitmap.bytes[3 * (row * bitmap.width + column)], 3,
                  &turned.bytes[3 * (transposes ? x * turned.width + y : y * turned.width + x)]);
    }
  }
  return turned;
}

}  // namespace weft
