#include "image/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace weft {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double radius_of(Resampling filter) { return std::array{0.0, 3.0, 1.0, 2.0, 0.5, 1.0}.at(static_cast<size_t>(filter)); }

double filter_at(Resampling filter, double x) {
  if (filter == Resampling::kBox) return x > -0.5 && x <= 0.5 ? 1 : 0;
  x = std::abs(x);
  if (x >= radius_of(filter)) return 0;
  switch (filter) {
    case Resampling::kLanczos: return sinc(x) * sinc(x / 3);
    case Resampling::kHamming: return sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x));
    case Resampling::kBicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
    default: return 1 - x;
  }
}

/// The weights, in fixed point, of the pixels that make one.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_of(const Resizing& axis, Resampling filter) {
  const double step = static_cast<double>(axis.count) / static_cast<double>(axis.resized);
  const double spread = std::max(1.0, step);
  std::vector<Taps> all;
  if (filter == Resampling::kNearest || axis.count == axis.resized) {
    // Pillow adds up the steps, whose rounding decides a centre that lies between two pixels.
    double centre = step / 2;
    for (int64_t out = 0; out < axis.skipped + axis.kept; ++out, centre += step) {
      if (out >= axis.skipped)
        all.push_back({axis.first + std::min(static_cast<int64_t>(centre), axis.count - 1), {1 << kFractionBits}});
    }
    return all;
  }
  for (int64_t out = axis.skipped; out < axis.skipped + axis.kept; ++out) {
    const double centre = (static_cast<double>(out) + 0.5) * step;
    const auto edge = [&](double side) {
      return std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre + side * radius_of(filter) * spread + 0.5)), 0,
                                 axis.count);
    };
    std::vector<double> weights;
    for (int64_t in = edge(-1); in < edge(1); ++in)
      weights.push_back(filter_at(filter, (static_cast<double>(in) + 0.5 - centre) / spread));
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& own = all.emplace_back(Taps{axis.first + edge(-1), {}});
    for (const double weight : weights)
      own.weights.push_back(static_cast<int32_t>(std::lround(weight / sum * (1 << kFractionBits))));
  }
  return all;
}

uint8_t rounded(int32_t sum) { return static_cast<uint8_t>(std::clamp((sum + kHalf) >> kFractionBits, 0, 255)); }

}  // namespace

Bitmap resized(const Bitmap& bitmap, const Resizing& rows, const Resizing& columns, Resampling resampling) {
  const std::vector<Taps> down = taps_of(rows, resampling);
  const std::vector<Taps> across = taps_of(columns, resampling);
  const int64_t first_row = down.front().first;
  const int64_t line = 3 * columns.kept;
  std::vector<uint8_t> narrowed((down.back().first + std::ssize(down.back().weights) - first_row) * line);
  for (auto out = narrowed.begin(); out != narrowed.end();) {
    const uint8_t* row = &bitmap.bytes[3 * (first_row + (out - narrowed.begin()) / line) * bitmap.width];
    for (const Taps& taps : across) {
      std::array<int32_t, 3> sums{};
      for (const uint8_t* in = row + 3 * taps.first; const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += weight * *in++;
      }
      out = std::ranges::transform(sums, out, rounded).out;
    }
  }

  Bitmap result{rows.kept, columns.kept};
  std::vector<int32_t> sums(line);
  for (const Taps& taps : down) {
    std::ranges::fill(sums, 0);
    for (const uint8_t* in = &narrowed[(taps.first - first_row) * line]; const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, std::back_inserter(result.bytes), rounded);
  }
  return result;
}

}  // namespace weft
