#include "hf/preprocessor.hpp"

#include "base/json.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

enum class Kind : uint8_t { kViT, kConvNext, kDeiT };

Kind kind_of(const Config& config, bool has_patches) {
  const char* key = config.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  if (!config.has(key)) return has_patches ? Kind::kViT : Kind::kConvNext;
  constexpr std::array kNames{"ViT", "ConvNext", "DeiT"};
  const std::string type = config.words(key);
  for (size_t i = 0; i < kNames.size(); ++i) {
    for (const char* ending : {"ImageProcessor", "FeatureExtractor"}) {
      if (type.starts_with(std::string(kNames.at(i)) + ending)) return static_cast<Kind>(i);
    }
  }
  config.reject(key, "is not supported; weft has the image processors of " + alternatives(kNames));
}

/// A height, a width and a shortest edge, of which it has the first two or the last. A bare number is a square's side.
std::array<int64_t, 3> sides_in(const Config& config, const std::string& key, int64_t usual) {
  const auto side = [](const Config& within, const std::string& own, int64_t fallback) {
    return within.integer(own, fallback, 1, kLongestImageSide);
  };
  if (config.is_list(key)) {
    const std::vector<int64_t> both = config.integers(key);
    if (both.size() != 2 || std::ranges::min(both) < 1 || std::ranges::max(both) > kLongestImageSide)
      config.reject(key, fmt::format("must be a height and a width, from 1 to {}", kLongestImageSide));
    return {both[0], both[1], 0};
  }
  if (!config.is_object(key)) return {side(config, key, usual), side(config, key, usual), 0};
  const std::optional<Config> sides = config.object(key);
  if (sides && sides->has("height") && sides->has("width"))
    return {side(*sides, "height", 0), side(*sides, "width", 0), 0};
  if (!sides || !sides->has("shortest_edge") || sides->has("longest_edge"))
    config.reject(key, "must have a height and a width, or only a shortest_edge");
  return {0, 0, side(*sides, "shortest_edge", 0)};
}

std::array<std::array<float, 256>, 3> levels_in(const Config& config) {
  const double factor = config.flag("do_rescale", true) ? config.positive("rescale_factor", 1.0 / 255) : 1;
  const auto of_colours = [&](const char* key, double neutral) {
    if (!config.flag("do_normalize", true)) return std::vector(3, neutral);
    return config.has(key) ? config.numbers(key, 3) : std::vector(3, 0.5);
  };
  const std::vector<double> means = of_colours("image_mean", 0);
  const std::vector<double> deviations = of_colours("image_std", 1);
  if (std::ranges::min(deviations) <= 0) config.reject("image_std", "must be positive");
  std::array<std::array<float, 256>, 3> levels{};
  for (size_t colour = 0; colour < levels.size(); ++colour) {
    for (int byte = 0; float& level : levels.at(colour))
      level = static_cast<float>((byte++ * factor - means[colour]) / deviations[colour]);
  }
  return levels;
}

}  // namespace

Preprocessor::Preprocessor(const Config& config, bool has_patches)
    : resizes(config.flag("do_resize", true)), levels(levels_in(config)), text(config.text()) {
  constexpr int64_t kWarpedFrom = 384;  // ConvNext's processor crops only below this
  const Kind kind = kind_of(config, has_patches);
  config.allow_only("do_pad", {"false"});
  resampling = static_cast<Resampling>(config.integer("resample", kind == Kind::kViT ? 2 : 3, 0, 5));
  std::tie(resized_height, resized_width, shortest_edge) =
      std::tuple_cat(sides_in(config, "size", kind == Kind::kViT ? 224 : (kind == Kind::kDeiT ? 256 : kWarpedFrom)));
  height = shortest_edge > 0 ? shortest_edge : resized_height;
  width = shortest_edge > 0 ? shortest_edge : resized_width;
  if (kind == Kind::kConvNext) {
    if (height != width) config.reject("size", "must have a shortest_edge, for this processor");
    const double share = config.number("crop_pct", 0.875, 0.1, 1);
    resized_height = resized_width = height;
    shortest_edge = height < kWarpedFrom ? static_cast<int64_t>(static_cast<double>(height) / share) : 0;
  }
  crops = config.flag("do_center_crop", kind == Kind::kDeiT);
  if (!crops) {
    if (shortest_edge > 0 && kind != Kind::kConvNext)
      config.reject("size", "gives images of unlike shapes; give it a height and a width, or set do_center_crop");
    return;
  }
  const std::array<int64_t, 3> crop = sides_in(config, "crop_size", 224);
  if (crop[2] > 0 || (resizes && (crop[0] > height || crop[1] > width)))
    config.reject("crop_size", "must have a height and a width that fit within size");
  height = crop[0];
  width = crop[1];
}

Config read_preprocessor_config(const Path& folder, int64_t height, int64_t width) {
  const Path file = folder / kPreprocessorName;
  if (is_present(file)) return {read_text_file(file, "the image processor's config", kMostConfigBytes), file.string()};
  const Json usual{{"image_processor_type", "ViTImageProcessor"},
                   {"size", {{"height", height}, {"width", width}}},
                   {"image_mean", {0.5, 0.5, 0.5}},
                   {"image_std", {0.5, 0.5, 0.5}}};
  return {usual.dump(2) + "\n", file.string()};
}

}  // namespace weft
