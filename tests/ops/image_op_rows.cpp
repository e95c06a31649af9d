#include <cmath>

#include "graph/ops/batch_norm.hpp"
#include "graph/ops/convolution.hpp"
#include "graph/ops/max_pool.hpp"
#include "graph/ops/pixels.hpp"
#include "graph/ops/product.hpp"
#include "tests/ops/op_table.hpp"

namespace weft::test {
namespace {

constexpr int64_t kImages = 4, kHeight = 9, kWidth = 6;

/// For each place of the window and each of `channels`: element(channel, for_each_tap), where that calls its argument
/// with each tap that lies on the image, and its pixel.
template <class Element>
Numbers at_each_place(const Sliding& window, int64_t channels, const Element& element) {
  const int64_t half = (window.side - 1) / 2;
  Numbers out;
  for (int64_t image = 0; image < kImages; ++image) {
    for (int64_t top = -half; top + window.side <= kHeight + half; top += window.stride) {
      for (int64_t left = -half; left + window.side <= kWidth + half; left += window.stride) {
        const auto for_each_tap = [&](const auto& visit) {
          for (int64_t row = std::max<int64_t>(0, top); row < std::min(kHeight, top + window.side); ++row) {
            for (int64_t column = std::max<int64_t>(0, left); column < std::min(kWidth, left + window.side); ++column)
              visit((row - top) * window.side + column - left, (image * kHeight + row) * kWidth + column);
          }
        };
        for (int64_t channel = 0; channel < channels; ++channel) out.push_back(element(channel, for_each_tap));
      }
    }
  }
  return out;
}

OpCase convolution_case(Sliding window, int64_t inputs, int64_t outputs) {
  const Shape x{kImages, kHeight, kWidth, inputs};
  const auto reference = [=](In in) {
    return at_each_place(window, outputs, [&](int64_t output, const auto& for_each_tap) {
      double total = 0;
      for_each_tap([&](int64_t tap, int64_t pixel) {
        total += sum(inputs, [&](int64_t i) {
          return in[0][pixel * inputs + i] * in[1][(output * inputs + i) * window.side * window.side + tap];
        });
      });
      return total;
    });
  };
  return {fmt::format("convolution_{}_by_{}_{}x{}", window.side, window.stride, inputs, outputs),
          {{x}, {{outputs, inputs, window.side, window.side}}},
          just(Convolution(window, x)),
          reference};
}

/// The values have ties, whose gradient the first takes. So the reference lets each later tap count a little less.
OpCase max_pool_case(Sliding window, int64_t channels) {
  const auto reference = [=](In in) {
    return at_each_place(window, channels, [&](int64_t channel, const auto& for_each_tap) {
      double highest = -std::numeric_limits<double>::infinity();
      for_each_tap([&](int64_t /*tap*/, int64_t pixel) {
        const double value = in[0][pixel * channels + channel];
        if (value > highest + 2e-5) highest = value;
      });
      return highest;
    });
  };
  return {fmt::format("max_pool_{}_by_{}_{}", window.side, window.stride, channels),
          {{{kImages, kHeight, kWidth, channels}}},
          just(MaxPool(window)),
          reference};
}

OpCase batch_norm_case(BatchNormOptions options, int64_t channels) {
  const Shape x{kImages, kHeight, kWidth, channels};
  std::vector<OpInput> inputs{
      {x},
      {{channels}},
      {{channels}},
      {{channels}, tabulate(channels, [](int64_t i) { return static_cast<double>(i % 3) / 4; }), DType::kF32},
      {{channels}, tabulate(channels, [](int64_t i) { return 1 + i % 2; }), DType::kF32},
      {{kImages, 1}, {1, 1, 0, 0}}};
  if (options.adds) inputs.push_back({x});
  const auto reference = [=](In in) {
    const int64_t pixels = (options.group > 0 ? options.group : kImages) * kHeight * kWidth;
    Numbers out(in[0].size());
    for (int64_t start = 0; start < std::ssize(out);
         start += start % channels + 1 < channels ? 1 : (pixels - 1) * channels + 1) {
      const int64_t channel = start % channels;
      const auto mean_of = [&](const auto& term) {
        return sum(pixels, [&](int64_t pixel) { return term(in[0][start + pixel * channels]); }) /
               static_cast<double>(pixels);
      };
      const double mean = options.group > 0 ? mean_of(std::identity()) : in[3][channel];
      const double variance =
          options.group > 0 ? mean_of([&](double value) { return std::pow(value - mean, 2); }) : in[4][channel];
      for (int64_t at = start; at < start + pixels * channels; at += channels) {
        out[at] = (in[0][at] - mean) / std::sqrt(variance + options.epsilon) * in[1][channel] + in[2][channel] +
                  (options.adds ? in[6][at] : 0);
        if (options.rectifies) out[at] = std::max(0.0, out[at]);
      }
    }
    return out;
  };
  return {fmt::format("batch_norm_{}_{}{}{}", options.group, channels, options.adds ? "_adds" : "",
                      options.rectifies ? "_relu" : ""),
          inputs, just(BatchNorm(options)), reference};
}

/// The images' last row is in no square, and the last token is padding.
OpCase patches_case() {
  constexpr int64_t kTokens = 14, kPatch = 12, kOut = 5;
  const Numbers images =
      tabulate(kImages * kHeight * kWidth * 3, [](int64_t i) { return static_cast<double>(i * i % 17) / 8; });
  const auto emit = [](Builder& builder, const Values& in) {
    const ValueId patches = builder.emit(Pixels(builder.type(in[1]).dtype, 2, kTokens), {in[0]});
    return builder.emit(Product("bsp", "hp", "bsh"), {patches, in[1]});
  };
  const auto reference = [](In in) {
    return tabulate(kImages * kTokens * kOut, [&](int64_t at) {
      const int64_t square = at / kOut % kTokens - 1;
      return sum(square < 0 || square == 12 ? 0 : kPatch, [&](int64_t i) {
        const int64_t row = at / kOut / kTokens * kHeight + square / 3 * 2 + i / 2 % 2;
        return in[0][(row * kWidth + square % 3 * 2 + i % 2) * 3 + i / 4] * in[1][at % kOut * kPatch + i];
      });
    });
  };
  return {"patches", {{{kImages, kHeight, kWidth, 3}, images, DType::kF32}, {{kOut, kPatch}}}, emit, reference};
}

}  // namespace

std::vector<OpCase> image_op_rows() {
  return {convolution_case({7, 2}, 3, 8),
          convolution_case({3, 1}, 16, 5),
          convolution_case({3, 2}, 8, 24),
          convolution_case({1, 2}, 24, 16),
          convolution_case({2, 2}, 5, 3),
          max_pool_case({3, 2}, 24),
          max_pool_case({2, 2}, 5),
          batch_norm_case({2, 0.01F}, 19),
          batch_norm_case({2, 0.01F, false, true}, 24),
          batch_norm_case({4, 0.01F, true, true}, 40),
          batch_norm_case({1, 0.01F, true, false}, 8),
          batch_norm_case({0, 0.01F, true, true}, 7),
          patches_case()};
}

}  // namespace weft::test
