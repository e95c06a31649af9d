#include "image/decode.hpp"

#include <png.h>
#include <turbojpeg.h>

#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "image/exif.hpp"
#include "io/table.hpp"

namespace weft {
namespace {

[[noreturn]] void refuse_damage(const std::string& name, std::string_view cause) {
  refuse("{}: is a damaged image ({}); replace it, or remove it from the data", name, cause);
}

void check_size(const std::string& name, int64_t height, int64_t width) {
  if (height * width > kMostImagePixels)
    refuse("{}: says that it has {} by {} pixels, which is over {}; shrink it, or remove it from the data", name,
           with_commas(height), with_commas(width), with_commas(kMostImagePixels));
}

/// libpng's handler of errors must not return, so it throws through the library, which this then frees.
class PngDecoder {
 public:
  PngDecoder(const std::string& name, std::string_view bytes)
      : name_(name),
        left_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder(PngDecoder&&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  PngDecoder& operator=(PngDecoder&&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Bitmap read(bool only_header) {
    if (info_ == nullptr) fail("libpng does not start");
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, INT32_MAX, INT32_MAX);
    png_read_info(png_, info_);
    Bitmap bitmap{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_size(name_, bitmap.height, bitmap.width);
    if (only_header) return bitmap;
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    bitmap.bytes.resize(3 * bitmap.height * bitmap.width);
    for (int64_t row = 0; row < passes * bitmap.height; ++row)
      png_read_row(png_, &bitmap.bytes[3 * (row % bitmap.height) * bitmap.width], nullptr);
    png_read_end(png_, info_);
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &length, &exif);
    return upright(std::move(bitmap), {reinterpret_cast<const char*>(exif), length});
  }

 private:
  static void on_error(png_structp png, png_const_charp cause) {
    refuse_damage(static_cast<PngDecoder*>(png_get_error_ptr(png))->name_, cause);
  }

  static void on_read(png_structp png, png_bytep out, size_t count) {
    std::string_view& left = static_cast<PngDecoder*>(png_get_io_ptr(png))->left_;
    if (count > left.size()) png_error(png, "it is cut short");
    std::memcpy(out, left.data(), count);
    left.remove_prefix(count);
  }

  const std::string& name_;
  std::string_view left_;
  png_structp png_;
  png_infop info_;
};

/// Adobe's files have each ink inverted, so a colour is its ink's value times black's.
void cmyk_to_rgb(Bitmap& bitmap) {
  for (int64_t pixel = 0; pixel < bitmap.height * bitmap.width; ++pixel) {
    const int black = bitmap.bytes[4 * pixel + 3];
    for (int64_t colour = 0; colour < 3; ++colour)
      bitmap.bytes[3 * pixel + colour] = static_cast<uint8_t>((bitmap.bytes[4 * pixel + colour] * black + 127) / 255);
  }
  bitmap.bytes.resize(3 * bitmap.height * bitmap.width);
}

Bitmap read_jpeg(const std::string& name, std::string_view jpeg, bool only_header) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  if (!decoder) fail("libjpeg-turbo does not start: {}", tjGetErrorStr2(nullptr));
  // Its warnings are of pixels that it has made up, but for these, which many cameras cause.
  const auto check = [&](int status) {
    const std::string_view cause = tjGetErrorStr2(decoder.get());
    const bool is_harmless = cause.find("extraneous bytes") != std::string_view::npos ||
                             cause.find("JFIF revision") != std::string_view::npos ||
                             cause.find("Invalid SOS parameters") != std::string_view::npos;
    if (status != 0 && (tjGetErrorCode(decoder.get()) != TJERR_WARNING || !is_harmless)) refuse_damage(name, cause);
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(jpeg.data());
  int width = 0, height = 0, subsampling = 0, colours = 0;
  const int status = tjDecompressHeader3(decoder.get(), bytes, jpeg.size(), &width, &height, &subsampling, &colours);
  // It knows only the usual kinds of subsampling by name, but decodes them all.
  if (width <= 0 || height <= 0) {
    check(status);
    refuse_damage(name, "it has no pixels");
  }
  check_size(name, height, width);
  Bitmap bitmap{height, width};
  if (only_header) return bitmap;
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  bitmap.bytes.resize((has_inks ? 4 : 3) * bitmap.height * bitmap.width);
  check(tjDecompress2(decoder.get(), bytes, jpeg.size(), bitmap.bytes.data(), width, 0, height,
                      has_inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  if (has_inks) cmyk_to_rgb(bitmap);
  return upright(std::move(bitmap), exif_of_jpeg(jpeg));
}

Bitmap read_image(const EncodedImage& image, int64_t most_bytes, bool only_header) {
  std::string content;
  if (!image.file.empty()) {
    const File file = File::open_input(image.file, "an image");
    if (file.size() > kMostImageBytes)
      refuse("{}: is over {}; shrink it, or remove it from the data", image.name, format_bytes(kMostImageBytes));
    content.resize(std::min(file.size(), most_bytes));
    file.read_at(0, std::ssize(content), content.data());
  }
  const std::string_view bytes = image.file.empty() ? image.bytes : content;
  if (bytes.starts_with(kPngMagic)) return PngDecoder(image.name, bytes).read(only_header);
  if (bytes.starts_with(kJpegMagic)) return read_jpeg(image.name, bytes, only_header);
  refuse("{}: is {}; convert it, or remove it from the data", image.name,
         bytes.empty() ? "empty" : "neither a PNG nor a JPEG");
}

}  // namespace

void check_image(const EncodedImage& image) {
  constexpr int64_t kUsualHeader = 1 << 14;
  try {
    read_image(image, kUsualHeader, true);
  } catch (const InputError&) {
    read_image(image, kMostImageBytes, true);  // a thumbnail or a colour profile may come first
  }
}

Bitmap decode_image(const EncodedImage& image) { return read_image(image, kMostImageBytes, false); }

}  // namespace weft
